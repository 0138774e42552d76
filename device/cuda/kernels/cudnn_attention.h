#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "device/cuda/device_code/attention_parameters.h"
#include "device/cuda/kernels/grid.h"

namespace greenroom::cuda {

// Attention or its gradient on cuDNN's fused kernels. Dropout's mask is ours, so the draws are
// those of every device. That mask and the deterministic gradient take memory for each score, so
// they go through a large batch in parts. Immutable.
class CudnnAttention {
 public:
  // Whether it may take the node at some batch size and lengths.
  static bool Suits(const KernelRequest& request, const AttentionParameters& p, const Gpu& gpu);
  // No less than `workspace()`, and it only grows with the sizes.
  static Bytes MostWorkspace(const AttentionParameters& p, std::int64_t batch);

  // For a node that it suits. Nothing if cuDNN declines these sizes or strides.
  static Result<std::optional<CudnnAttention>> Prepare(const KernelRequest& request,
                                                       const BuildContext& context,
                                                       const AttentionParameters& p, bool with_lse);

  Bytes workspace() const { return kept_bytes_ + plan_->workspace(); }

  // As CudnnPlan::Launch, but some parts may have been queued.
  Status Launch(const LaunchArgs& args, const AttentionParameters& p, std::byte* workspace) const;

 private:
  CudnnAttention() = default;

  std::shared_ptr<const CudnnPlan> plan_;
  std::int64_t batch_ = 0;
  std::int64_t part_batch_ = 0;
  std::int64_t part_heads_ = 0;
  std::optional<Grid> draw_;
  KeptParameters kept_{};
  Bytes kept_bytes_;
};

}  // namespace greenroom::cuda
