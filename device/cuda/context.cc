#include "device/cuda/context.h"

#include <array>

#include "base/errors.h"

namespace greenroom::cuda {
namespace {

constexpr int kOldestMajorCapability = 8;

std::string Describe(const Api& api, CUresult result, std::string_view call) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return Format("{} failed with CUDA error {}", call, static_cast<int>(result));
  }
  return Format("{} failed with {} ({})", call, name, text);
}

// The errors after which a context does no more work.
bool IsSticky(CUresult result) {
  switch (result) {
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
      return true;
    default:
      return false;
  }
}

}  // namespace

Result<int> StartDriver(const Api& api) {
  int version = 0;
  // Within a major version, code from a later toolkit runs on an earlier driver.
  if (api.cuDriverGetVersion(&version) == CUDA_SUCCESS && version / 1000 < CUDA_VERSION / 1000) {
    return Unavailable(
        "the NVIDIA driver is too old: it supports CUDA {}.{}, and this build needs CUDA {}",
        version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
  }
  int count = 0;
  CUresult result = api.cuInit(0);
  if (result == CUDA_SUCCESS) result = api.cuDeviceGetCount(&count);
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    return Unavailable("libcuda is the toolkit's stub, not the NVIDIA driver; see LD_LIBRARY_PATH");
  }
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE) {
    return Unavailable("the NVIDIA driver cannot start: {}", Describe(api, result, "cuInit"));
  }
  if (count > 0) return count;
  return Unavailable("the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
}

Context::Scope::Scope(Context& context)
    : context_(context), pushed_(context.api_.cuCtxPushCurrent(context.handle_)) {
  context_.api_.cuThreadExchangeStreamCaptureMode(&other_mode_);
}

Context::Scope::~Scope() {
  context_.api_.cuThreadExchangeStreamCaptureMode(&other_mode_);
  CUcontext popped = nullptr;
  if (pushed_ == CUDA_SUCCESS) context_.api_.cuCtxPopCurrent(&popped);
}

Result<std::shared_ptr<Context>> Context::Open(const Api& api, int ordinal) {
  GR_ASSIGN(const int count, StartDriver(api));
  if (ordinal < 0 || ordinal >= count) {
    return Unavailable("there is no cuda:{}; the last GPU is cuda:{}", ordinal, count - 1);
  }
  std::shared_ptr<Context> context(new Context(api, ordinal));
  GR_TRY(context->ReadProperties());
  const Properties& properties = context->properties_;
  if (properties.major < kOldestMajorCapability) {
    return Unavailable("cuda:{} ({}) has compute capability {}.{}, and {}.0 or later is needed",
                       ordinal, properties.model, properties.major, properties.minor,
                       kOldestMajorCapability);
  }
  CUcontext handle = nullptr;
  GR_TRY(context->Check(api.cuDevicePrimaryCtxRetain(&handle, context->device_),
                        "cuDevicePrimaryCtxRetain"));
  context->handle_ = handle;
  return context;
}

Context::~Context() {
  if (handle_ != nullptr) api_.cuDevicePrimaryCtxRelease(device_);
}

Status Context::ReadProperties() {
  GR_TRY(Check(api_.cuDeviceGet(&device_, ordinal_), "cuDeviceGet"));
  std::array<char, 256> model{};
  GR_TRY(Check(api_.cuDeviceGetName(model.data(), model.size() - 1, device_), "cuDeviceGetName"));
  properties_.model = model.data();
  const auto read = [&](int& value, CUdevice_attribute attribute) {
    return Check(api_.cuDeviceGetAttribute(&value, attribute, device_), "cuDeviceGetAttribute");
  };
  int virtual_memory = 0;
  GR_TRY(read(properties_.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  GR_TRY(read(properties_.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  GR_TRY(read(properties_.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  GR_TRY(read(virtual_memory, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));
  properties_.virtual_memory = virtual_memory != 0;
  return {};
}

Status Context::Check(CUresult result, std::string_view call) {
  if (result == CUDA_SUCCESS || IsSticky(result)) return CheckWait(result, call);
  GR_TRY(health());
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? StatusCode::kOutOfMemory : StatusCode::kFailed,
          Describe(api_, result, call)};
}

Status Context::CheckWait(CUresult result, std::string_view call) {
  if (result == CUDA_SUCCESS) return health();
  const std::scoped_lock lock(loss_mutex_);
  if (!lost_) {
    loss_ = Failed("cuda:{} is lost: {}. Restart the process to use it again", ordinal_,
                   Describe(api_, result, call));
    lost_.store(true, std::memory_order_release);
  }
  return loss_;
}

void Context::Synchronize() {
  const std::scoped_lock lock(captures_);
  const Scope scope(*this);
  if (scope.status().ok()) std::ignore = Check(api_.cuCtxSynchronize(), "cuCtxSynchronize");
}

Status Context::Check(cublasStatus_t result, std::string_view call) {
  if (result == CUBLAS_STATUS_SUCCESS) return health();
  return LibraryFailure(call, api_.cublasLtGetStatusName(result),
                        result == CUBLAS_STATUS_ALLOC_FAILED);
}

Status Context::Check(cudnnStatus_t result, std::string_view call) {
  if (result == CUDNN_STATUS_SUCCESS) return health();
  if (IsBrokenInstallation(result)) {
    return Unavailable(
        "{} failed with {}: cuDNN is incomplete, or does not suit this driver or GPU. Put all of "
        "its libraries, and NVRTC's, on the loader's path",
        call, api_.cudnnGetErrorString(result));
  }
  return LibraryFailure(call, api_.cudnnGetErrorString(result),
                        result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                            result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
}

// A library's status does not tell a refused launch from a dead context, so ask the driver.
Status Context::LibraryFailure(std::string_view call, const char* error, bool out_of_memory) {
  const Scope scope(*this);
  GR_TRY(scope.status());
  size_t free = 0;
  size_t total = 0;
  if (const CUresult probe = api_.cuMemGetInfo(&free, &total); IsSticky(probe)) {
    return CheckWait(probe, call);
  }
  return {out_of_memory ? StatusCode::kOutOfMemory : StatusCode::kFailed,
          Format("{} failed with {}", call, error)};
}

}  // namespace greenroom::cuda
