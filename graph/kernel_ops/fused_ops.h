// Kernel ops that only passes make, and only for a device that has a kernel for them.
#pragma once

#include <cstddef>
#include <string_view>

namespace greenroom::kernel_op {

// softmax(select(scale * q k') + mask) v, with the shapes of Attention. Unlike that op, it gives
// NaN wherever the separate ops would: for a query that sees nothing, and for a hidden key that is
// not finite. With `zeroes_nan`, probabilities that are NaN count as 0. Where the boolean condition
// equals `hides_if`, a score is replaced with `fill`. The mask and the condition broadcast to the
// scores, and have an element for each key.
// (q, k, v, optional mask, optional condition) -> y: scale, zeroes_nan, hides_if, fill.
inline constexpr std::string_view kFusedAttention = "FusedAttention";
inline constexpr size_t kAttentionMask = 3;
inline constexpr size_t kAttentionCondition = 4;

// A depthwise Conv, with that op's attributes and clipped to `low` and `high`, and then a pointwise
// one with constant weights. The inputs and the epilogue are the second's, with the first's input,
// followed by the first's weights and optional bias. With `expansion_low` and `expansion_high`,
// another pointwise Conv comes before both, and its constant weights and optional bias are last.
inline constexpr std::string_view kSeparableConv = "SeparableConv";

// Matmuls of one left side with constant matrices of one shape, as of queries, keys and values.
// (a, matrix, optional bias, matrix, optional bias...) -> one output for each matrix.
inline constexpr std::string_view kMatMuls = "MatMuls";

// The columns of a constant matrix that the indices name, each as a row. An index is as in Gather.
// (indices, matrix) -> y.
inline constexpr std::string_view kGatherColumns = "GatherColumns";

// Several AdamUpdates or MomentumUpdates of one type, each of variables in one memory order.
// (the variables of each..., the gradients..., the rates...) -> the variables.
inline constexpr std::string_view kAdamUpdates = "AdamUpdates";
inline constexpr std::string_view kMomentumUpdates = "MomentumUpdates";
inline constexpr size_t kMostMergedUpdates = 64;

constexpr bool IsFused(std::string_view op) {
  return op == kFusedAttention || op == kSeparableConv || op == kMatMuls || op == kGatherColumns ||
         op == kAdamUpdates || op == kMomentumUpdates;
}

// On a device that groups attention heads, the k and v of Attention, AttentionGrad and
// FusedAttention may have fewer heads than q. Each then serves as many of its heads in a row, and
// dk and dv still have a head for each of those.

// An attribute of MatMul, MatMuls and Conv. With it, a kernel may round both sides to bfloat16.
inline constexpr std::string_view kRoundsToBfloat16 = "bfloat16";

}  // namespace greenroom::kernel_op
