// The kernel ops that training adds to those of kernel_ops.h. Each is also an op of the domain
// ai.greenroom, with the same name, inputs, outputs and attributes; docs/training-ops.md has the
// defaults. Floating-point operands of one op share a type, except those marked "stat", which are
// float64 beside float64 and float32 otherwise. No output is empty.
#pragma once

#include <cstdint>
#include <string_view>

namespace greenroom::kernel_op {

// These four have the window attributes of their forward op. `dy` is its output's gradient.
// (dy, w) -> dx. As an op it also takes `input_shape`.
inline constexpr std::string_view kConvInputGrad = "ConvInputGrad";
// (dy, x) -> dw. As an op it also takes `kernel_shape`.
inline constexpr std::string_view kConvWeightGrad = "ConvWeightGrad";
// (dy, x) -> dx. A window's gradient goes to the element that MaxPoolIndices names. The windows
// are as many as `dy` has, so the last may hang over the padding.
inline constexpr std::string_view kMaxPoolGrad = "MaxPoolGrad";
// (dy) -> dx. As an op it also takes `input_shape`.
inline constexpr std::string_view kAveragePoolGrad = "AveragePoolGrad";
// (x) -> int64, with MaxPool's attributes and shape: each window's first maximum, or its last NaN,
// as a row-major position among the spatial axes.
inline constexpr std::string_view kMaxPoolIndices = "MaxPoolIndices";

// Over all axes but 1. Every vector has a value for each channel, and is a stat.
// (x, scale, bias) -> y, mean, rstd, variance: epsilon. The variance is the biased one, and rstd is
// 1 / sqrt(variance + epsilon).
inline constexpr std::string_view kBatchNormTraining = "BatchNormTraining";
// (dy, x, scale, mean, rstd) -> dx, dscale, dbias.
inline constexpr std::string_view kBatchNormGrad = "BatchNormGrad";

// Over the last axis. All but x, y, dy and dx are stats; mean and rstd keep the axis with size 1.
// (x, scale, bias) -> y, mean, rstd: epsilon.
inline constexpr std::string_view kLayerNormTraining = "LayerNormTraining";
// (dy, x, scale, mean, rstd) -> dx, dscale, dbias.
inline constexpr std::string_view kLayerNormGrad = "LayerNormGrad";

// An lse beyond this has rounded away too much of the logarithm, as under a mask of -1e9. A
// gradient then sums its row again.
inline constexpr float kLargestTrustedLse = 64;

// softmax(scale * q k' + mask) v, with no buffer of the scores' size. q is [batch, heads, queries,
// depth], k is [batch, heads, keys, depth] and v is [batch, heads, keys, value depth]. The mask
// broadcasts to the scores' shape, [batch, heads, queries, keys]. With `causal`, query i sees the
// keys up to i. With a key, the probabilities pass through Dropout with `ratio` and `stream`. A
// query that sees nothing gives zeros and an lse of 0.
// (q, k, v, optional mask, optional key) -> y, lse: scale, causal, ratio, stream. lse is a stat,
// [batch, heads, queries]: the logarithm of each softmax's denominator.
inline constexpr std::string_view kAttention = "Attention";
// (dy, q, k, v, y, lse, optional mask, optional key) -> dq, dk, dv: the same attributes.
inline constexpr std::string_view kAttentionGrad = "AttentionGrad";

// (logits [rows, classes], int64 target [rows]) -> loss, lse, both stats of [rows]: ignore_index.
// An ignored row has a loss of 0. Any other target outside the classes fails the step.
inline constexpr std::string_view kCrossEntropy = "CrossEntropy";
// (logits, target, lse, stat dloss [rows]) -> dlogits: ignore_index.
inline constexpr std::string_view kCrossEntropyGrad = "CrossEntropyGrad";

// (dy [count, width], int64 indices [count]) -> [rows, width], summed in the order of the indices:
// padding_index, whose row stays zero, or -1. As an op it also takes `rows`.
inline constexpr std::string_view kEmbeddingGrad = "EmbeddingGrad";

// A key is int64[2], a seed and a counter. The element at row-major position i takes word i % 4 of
// Philox4x32-10, keyed by the seed's low and high halves, on the counter words (low and high half
// of i / 4, the attribute `stream`, the low half of the key's counter). Its draw is that word's top
// 24 bits over 2^24. So a draw depends on neither layout, thread count nor device.
// (key) -> float32 draws: stream. As an op it also takes `shape`.
inline constexpr std::string_view kRandomUniform = "RandomUniform";
// (x, key) -> x * (1 / (1 - ratio)) where the draw is at least `ratio`, and x * 0 elsewhere: ratio,
// stream. It is its own gradient, so no mask is kept.
inline constexpr std::string_view kDropout = "Dropout";

// The updates overwrite their leading inputs, which are variables of one shape and type.
// `rates` is a stat vector, indexed as below, so that a schedule needs no new compilation. A term
// whose kPenalty or kGradientStep is 0 is left out. Rates that change nothing for finite numbers
// change nothing for any.
//
// (weight, mean, square, gradient, rates) -> weight, mean, square:
//   g = gradient * kGradientScale + weight * kPenalty
//   mean += (g - mean) * kMeanGain;  square = square * kSquareDecay + g * g * kSquareGain
//   weight = weight * kWeightDecay - kStepSize * mean / (sqrt(square) / kCorrection + kEpsilon)
inline constexpr std::string_view kAdamUpdate = "AdamUpdate";
enum class AdamRate : std::uint8_t {
  kGradientScale,
  kPenalty,
  kMeanGain,
  kSquareDecay,
  kSquareGain,
  kWeightDecay,
  kStepSize,
  kCorrection,
  kEpsilon,
  kCount,
};
// (weight, velocity, gradient, rates) -> weight, velocity:
//   g = gradient * kGradientScale + weight * kPenalty;  velocity = velocity * kMomentum + g * kGain
//   weight -= g * kGradientStep + velocity * kVelocityStep
inline constexpr std::string_view kMomentumUpdate = "MomentumUpdate";
enum class MomentumRate : std::uint8_t {
  kGradientScale,
  kPenalty,
  kMomentum,
  kGain,
  kGradientStep,
  kVelocityStep,
  kCount,
};

}  // namespace greenroom::kernel_op
