#include "device/cuda/cudnn/backend_descriptor.h"

#include "base/errors.h"

namespace greenroom::cuda {

// Its engines decline with a bad parameter too, and for lack of an architecture or a compiler.
Status CheckAccepted(Gpu& gpu, cudnnStatus_t result, std::string_view call) {
  const int category = CUDNN_STATUS_CATEGORY(result);
  const bool declines = (category == CUDNN_STATUS_NOT_SUPPORTED && !IsBrokenInstallation(result)) ||
                        category == CUDNN_STATUS_BAD_PARAM ||
                        result == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH ||
                        result == CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
  return declines ? Unsupported("{} declines the graph", call) : gpu.Check(result, call);
}

Result<BackendDescriptor> BackendDescriptor::Empty(Gpu& gpu, cudnnBackendDescriptorType_t kind) {
  cudnnBackendDescriptor_t handle = nullptr;
  const cudnnStatus_t result = gpu.api().cudnnBackendCreateDescriptor(kind, &handle);
  if (result != CUDNN_STATUS_SUCCESS)
    return CheckAccepted(gpu, result, "cudnnBackendCreateDescriptor");
  return BackendDescriptor(gpu, handle);
}

Result<BackendDescriptor> BackendDescriptor::Make(Gpu& gpu, cudnnBackendDescriptorType_t kind,
                                                  const std::vector<Setting>& settings) {
  GR_ASSIGN(BackendDescriptor made, Empty(gpu, kind));
  for (const auto& [name, type, count, bytes] : settings) {
    GR_TRY(CheckAccepted(
        gpu, gpu.api().cudnnBackendSetAttribute(made.get(), name, type, count, bytes.data()),
        "cudnnBackendSetAttribute"));
  }
  GR_TRY(CheckAccepted(gpu, gpu.api().cudnnBackendFinalize(made.get()), "cudnnBackendFinalize"));
  return made;
}

Result<std::int64_t> BackendDescriptor::Read(cudnnBackendAttributeName_t name,
                                             cudnnBackendAttributeType_t type, std::int64_t room,
                                             void* values) const {
  std::int64_t count = 0;
  GR_TRY(CheckAccepted(
      *gpu_, gpu_->api().cudnnBackendGetAttribute(get(), name, type, room, &count, values),
      "cudnnBackendGetAttribute"));
  return count;
}

}  // namespace greenroom::cuda
