#include "device/cuda/cuda_backend.h"

#include <cstdlib>
#include <string_view>

#include "base/cgroup.h"
#include "base/errors.h"
#include "device/cuda/context.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/loader.h"

namespace greenroom {
namespace {

std::string_view Setting(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

Result<cuda::Options> OptionsFromEnvironment() {
  cuda::Options options{.pinned_limit = Bytes(AvailableHostMemory().count() / 2),
                        .compiled = DiskCache::Named("cuda")};
  const std::string_view memory = Setting("GREENROOM_CUDA_MEMORY");
  if (!memory.empty() && memory != "mapped" && memory != "plain") {
    return InvalidArgument("GREENROOM_CUDA_MEMORY is {}, and must be mapped or plain",
                           Quoted(memory));
  }
  options.virtual_memory = memory != "plain";
  if (const std::string_view text = Setting("GREENROOM_CUDA_PINNED_LIMIT"); !text.empty()) {
    const Result<Bytes> limit = Bytes::Parse(text);
    GR_TRY(limit.status().In("GREENROOM_CUDA_PINNED_LIMIT"));
    options.pinned_limit = *limit;
  }
  return options;
}

int CountDevices() {
  cuda::Api api;
  return cuda::LoadDriver(api).ok() ? cuda::MakeBackend(api).device_count() : 0;
}

Result<std::unique_ptr<Device>> OpenDevice(int id, const DeviceEnvironment& environment) {
  GR_ASSIGN(const cuda::Options options, OptionsFromEnvironment());
  cuda::Api api;
  GR_TRY(cuda::LoadDriver(api));
  // The math libraries are slow to load, and of no use without a GPU.
  GR_TRY(cuda::StartDriver(api).status());
  GR_TRY(cuda::LoadMathLibraries(api));
  return cuda::MakeBackend(api, options).create(id, environment);
}

}  // namespace

Backend CudaBackend() { return {CountDevices, OpenDevice}; }

}  // namespace greenroom
