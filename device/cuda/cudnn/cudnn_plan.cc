#include "device/cuda/cudnn/cudnn_plan.h"

#include <utility>

#include "base/errors.h"

namespace greenroom::cuda {

CudnnPlan::CudnnPlan(Gpu& gpu, const CudnnGraph& graph, std::vector<BackendDescriptor> descriptors,
                     Bytes workspace)
    : gpu_(gpu), descriptors_(std::move(descriptors)), workspace_(workspace) {
  for (std::int64_t id = 0; const CudnnGraph::Tensor& tensor : graph.tensors()) {
    if (tensor.operand || tensor.scalar) {
      ids_.push_back(id);
      bound_.push_back(tensor);
    }
    ++id;
  }
}

CudnnPlan::~CudnnPlan() {
  while (!descriptors_.empty()) descriptors_.pop_back();
}

Status CudnnPlan::Launch(LaunchTarget& target, std::span<void* const> operands,
                         void* workspace) const {
  std::vector<const void*> addresses;
  addresses.reserve(bound_.size());
  for (const CudnnGraph::Tensor& tensor : bound_) {
    if (tensor.scalar) addresses.push_back(&*tensor.scalar);
    if (tensor.operand) addresses.push_back(operands[*tensor.operand]);
    if (reinterpret_cast<std::uintptr_t>(addresses.back()) % tensor.alignment != 0)
      return Unsupported("an operand is not aligned for cuDNN");
  }
  GR_ASSIGN(
      const BackendDescriptor pack,
      BackendDescriptor::Make(
          gpu_, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
          {Setting::List(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids_),
           Setting::List(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses),
           Setting::One(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)}));
  const std::scoped_lock lock(launching_);
  return CheckAccepted(
      gpu_, gpu_.api().cudnnBackendExecute(target.cudnn(), descriptors_.back().get(), pack.get()),
      "cudnnBackendExecute");
}

}  // namespace greenroom::cuda
