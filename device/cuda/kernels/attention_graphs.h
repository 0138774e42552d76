// Attention and its gradient in the operations that cuDNN recognises, and runs as fused kernels.
#pragma once

#include <cstdint>

#include "device/cuda/cudnn/cudnn_graph.h"
#include "device/cuda/device_code/attention_parameters.h"

namespace greenroom::cuda {

// The graphs' operands. The first nine are as in AttentionParameters.
enum class AttentionOperand : std::uint8_t {
  kQ,
  kK,
  kV,
  kY,
  kMask,
  kDy,
  kDq,
  kDk,
  kDv,
  kLse,
  kDelta,
  kKept,
  kCount
};

// So many heads of so many batch items. Its statistics are dense, and so is dropout's mask but for
// the pitch of its rows.
struct AttentionPart {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kept_pitch;
};

CudnnGraph AttentionGraph(const AttentionParameters& p, const AttentionPart& part, bool with_lse);
CudnnGraph AttentionGradGraph(const AttentionParameters& p, const AttentionPart& part);

}  // namespace greenroom::cuda
