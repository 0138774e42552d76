#pragma once

#include <memory>
#include <optional>

#include "device/cuda/kernels/kernels.h"

namespace greenroom::cuda {

// A convolution, a transposed one or a gradient on cuDNN. Its input, weights and output are
// channels last. Immutable.
class CudnnConvolution {
 public:
  // Nothing if cuDNN cannot express it, or has no engine that follows the rules.
  static Result<std::optional<CudnnConvolution>> Prepare(const KernelRequest& request,
                                                         const BuildContext& context);

  Bytes workspace() const { return plan_->workspace(); }
  // Whether it does the node's bias and expression too.
  bool fuses() const { return fuses_; }

  // As CudnnPlan::Launch.
  Status Launch(const LaunchArgs& args) const;

 private:
  CudnnConvolution(std::shared_ptr<const CudnnPlan> plan, bool fuses)
      : plan_(std::move(plan)), fuses_(fuses) {}

  std::shared_ptr<const CudnnPlan> plan_;
  bool fuses_;
};

}  // namespace greenroom::cuda
