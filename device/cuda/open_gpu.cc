#include "device/cuda/open_gpu.h"

#include "base/text.h"
#include "device/cuda/chain_compiler.h"

namespace greenroom::cuda {

// The fat binary of device_code/all_kernels.cu.
extern const unsigned char kKernelImage[];

Result<std::shared_ptr<OpenGpu>> OpenGpu::Create(std::shared_ptr<Context> context, Tf32 tf32,
                                                 DiskCache compiled) {
  std::shared_ptr<OpenGpu> gpu(new OpenGpu(std::move(context), tf32, std::move(compiled)));
  const Api& api = gpu->api();
  CUmodule module = nullptr;
  GR_TRY(gpu->Check(api.cuModuleLoadData(&module, kKernelImage), "cuModuleLoadData"));
  gpu->module_ = module;
  cublasLtHandle_t cublas = nullptr;
  GR_TRY(gpu->Check(api.cublasLtCreate(&cublas), "cublasLtCreate"));
  gpu->cublas_ = cublas;
  return gpu;
}

OpenGpu::~OpenGpu() {
  const Context::Scope scope(*context_);
  for (cudnnHandle_t handle : idle_cudnn_) api().cudnnDestroy(handle);
  if (cublas_ != nullptr) api().cublasLtDestroy(cublas_);
  for (CUmodule module : chain_modules_) api().cuModuleUnload(module);
  if (module_ != nullptr) api().cuModuleUnload(module_);
}

Result<OpenGpu::Cudnn> OpenGpu::BorrowCudnn(CUstream stream) {
  cudnnHandle_t handle = nullptr;
  if (const std::scoped_lock lock(mutex_); !idle_cudnn_.empty()) {
    handle = idle_cudnn_.back();
    idle_cudnn_.pop_back();
  }
  if (handle == nullptr) {
    const cudnnStatus_t created = api().cudnnCreate(&handle);
    if (created != CUDNN_STATUS_SUCCESS) return Check(created, "cudnnCreate");
  }
  Cudnn loan(handle, {this});
  GR_TRY(Check(api().cudnnSetStream(handle, stream), "cudnnSetStream"));
  return loan;
}

void OpenGpu::CudnnReturn::operator()(cudnnHandle_t handle) const {
  // The handle must not keep a stream that is about to be destroyed.
  const Context::Scope scope(*gpu->context_);
  gpu->api().cudnnSetStream(handle, nullptr);
  const std::scoped_lock lock(gpu->mutex_);
  gpu->idle_cudnn_.push_back(handle);
}

// Asking for a function also loads it, so its first launch allocates nothing.
Result<CUfunction> OpenGpu::Function(const char* name) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = functions_.find(name); known != functions_.end()) return known->second;
  CUfunction function = nullptr;
  GR_TRY(Check(api().cuModuleGetFunction(&function, module_, name),
               Format("cuModuleGetFunction({})", name)));
  functions_.emplace(name, function);
  return function;
}

Result<CUfunction> OpenGpu::Chain(const std::string& source) {
  std::unique_lock lock(mutex_);
  if (const auto known = chains_.find(source); known != chains_.end()) return known->second;
  lock.unlock();
  const Context::Properties& properties = context_->properties();
  GR_ASSIGN(const std::string image,
            CompileChain(api(), source, 10 * properties.major + properties.minor, compiled_));
  lock.lock();
  if (const auto known = chains_.find(source); known != chains_.end()) return known->second;
  CUmodule module = nullptr;
  GR_TRY(Check(api().cuModuleLoadData(&module, image.data()), "cuModuleLoadData"));
  chain_modules_.push_back(module);
  CUfunction function = nullptr;
  GR_TRY(Check(api().cuModuleGetFunction(&function, module, "Chain"), "cuModuleGetFunction"));
  return chains_[source] = function;
}

}  // namespace greenroom::cuda
