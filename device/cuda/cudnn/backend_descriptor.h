// The descriptors that everything in cuDNN's graph API is made of.
#pragma once

#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "device/cuda/launch_target.h"

namespace greenroom::cuda {

// An attribute with its values.
struct Setting {
  template <std::ranges::contiguous_range Values>
  static Setting List(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                      const Values& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return {name,
            type,
            std::ssize(values),
            {reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
  }
  template <class T>
  static Setting One(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return List(name, type, std::span(&value, 1));
  }

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  std::int64_t count;
  std::string bytes;
};

// A call that cuDNN declines gives Unsupported. Copies share the descriptor.
class BackendDescriptor {
 public:
  // One for cuDNN to fill.
  static Result<BackendDescriptor> Empty(Gpu& gpu, cudnnBackendDescriptorType_t kind);
  static Result<BackendDescriptor> Make(Gpu& gpu, cudnnBackendDescriptorType_t kind,
                                        const std::vector<Setting>& settings);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }
  Setting As(cudnnBackendAttributeName_t name) const {
    return Setting::One(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, get());
  }

  // Reads up to `room` values, and returns how many there are.
  Result<std::int64_t> Read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                            std::int64_t room, void* values) const;

 private:
  BackendDescriptor(Gpu& gpu, cudnnBackendDescriptor_t handle)
      : gpu_(&gpu), handle_(handle, gpu.api().cudnnBackendDestroyDescriptor) {}

  Gpu* gpu_;
  std::shared_ptr<void> handle_;
};

// As Gpu::Check, but Unsupported for a problem that cuDNN declines.
Status CheckAccepted(Gpu& gpu, cudnnStatus_t result, std::string_view call);

}  // namespace greenroom::cuda
