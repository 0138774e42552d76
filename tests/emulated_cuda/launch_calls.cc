// Modules and kernel launches. Every image but NVRTC's loads as the kernels that were compiled for
// the host.
#include <atomic>
#include <map>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/device_access.h"
#include "tests/emulated_cuda/grid.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr std::size_t kMostParameterBytes = 32764;
constexpr unsigned kMostSharedBytes = 48 << 10;

struct Module : Object {
  int device = 0;
  std::atomic<bool> loaded = true;  // Streams read it without the mutex.
  std::optional<HostKernel> compiled;
  std::map<const HostKernel*, CUfunction> functions;
};

struct Function : Object {
  std::shared_ptr<Module> module;
  const HostKernel* kernel = nullptr;
};

void LoadModule(Call& call, CUmodule* result, const void* image) {
  auto module = std::make_shared<Module>();
  module->device = call.Device();
  RequireValue(result != nullptr && image != nullptr, "a pointer is null");
  if (const std::string_view text = static_cast<const char*>(image);
      text.starts_with(kSourceImage)) {
    if (read_source != nullptr) module->compiled = read_source(text);
    Require(module->compiled.has_value(), CUDA_ERROR_INVALID_IMAGE, "the source is not understood");
  }
  *result = call.Add<CUmodule>(std::move(module));
}

void UnloadModule(Call& call, CUmodule handle) {
  call.SynchronizeDevice(call.DeviceEvenIfLost());
  const auto module = call.Remove<Module>(handle);
  module->loaded = false;
  for (const auto& [kernel, function] : module->functions) call.Remove<Function>(function);
}

void GetFunction(Call& call, CUfunction* result, CUmodule handle, const char* name) {
  call.Device();
  const auto module = call.Find<Module>(handle);
  RequireValue(result != nullptr && name != nullptr, "a pointer is null");
  const bool is_compiled = module->compiled && std::string_view(module->compiled->name) == name;
  const HostKernel* kernel = is_compiled ? &*module->compiled : FindKernel(name);
  Require(kernel != nullptr, CUDA_ERROR_NOT_FOUND, "no kernel of this name is exported");
  CUfunction& known = module->functions[kernel];
  if (known == nullptr) {
    auto function = std::make_shared<Function>();
    function->module = module;
    function->kernel = kernel;
    known = call.Add<CUfunction>(std::move(function));
  }
  *result = known;
}

bool IsWithin(Dim3 size, Dim3 limit) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

void LaunchKernel(Call& call, CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  CUstream stream_handle, void** arguments, void** extra) {
  StreamState& stream = call.OwnStream(stream_handle);
  const auto function = call.Find<Function>(handle);
  const HostKernel& kernel = *function->kernel;
  const Dim3 grid{grid_x, grid_y, grid_z};
  const Dim3 block{block_x, block_y, block_z};
  Require(function->module->device == stream.device, CUDA_ERROR_INVALID_HANDLE,
          "the function was loaded in another context");
  RequireValue(IsWithin(grid, {0x7fffffff, 65535, 65535}), "the grid is empty or too large");
  RequireValue(IsWithin(block, {1024, 1024, 64}) && block_x * block_y * block_z <= 1024,
               "the block is empty or too large");
  RequireValue(block_x * block_y * block_z <= kernel.most_threads,
               "the block is larger than the kernel's __launch_bounds__");
  RequireValue(shared_bytes <= kMostSharedBytes, "a block has 48 KiB of shared memory");
  RequireValue(kernel.parameter_bytes <= kMostParameterBytes, "the parameters are too large");
  RequireValue(arguments != nullptr && arguments[0] != nullptr && extra == nullptr,
               "the parameters must come through kernelParams");

  const auto* bytes = static_cast<const std::byte*>(arguments[0]);
  const bool backwards = call.machine.options.delay_seed % 2 == 1;
  call.Launch(stream, kernel.name,
              [=, parameters = std::vector<std::byte>(bytes, bytes + kernel.parameter_bytes)] {
                if (!function->module->loaded) {
                  throw DeviceFault{DeviceFault::Kind::kIllegalInstruction,
                                    "its module has been unloaded"};
                }
                RunGrid(*function->kernel, parameters.data(), grid, block, backwards);
              });
}

}  // namespace

void BindLaunchCalls(Api& api) {
  GR_BIND(cuModuleLoadData, LoadModule);
  GR_BIND(cuModuleUnload, UnloadModule);
  GR_BIND(cuModuleGetFunction, GetFunction);
  GR_BIND(cuLaunchKernel, LaunchKernel);
}

}  // namespace greenroom::cuda::emulated
