// The kernel ops for sequences and signals, beside those of kernel_ops.h and with the same
// promises. Floating-point operands of one op share a type, which is float32 or float64.
#pragma once

#include <cstdint>
#include <string_view>

namespace greenroom {
namespace kernel_op {

// The steps of an RNN, GRU or LSTM, whose gates are in ONNX's order:
//   projected [steps, batch, directions, gates * hidden]   the input's matmul, with the biases
//   weights   [directions, gates * hidden, hidden]
//   first h   [directions, batch, hidden]
//   first c   like it, for an LSTM
//   lengths   optional int64 [batch]. Beyond a length y is zero; so is the last state of length 0.
//   extra     optional: an LSTM's peepholes [directions, 3 * hidden], or the bias that a GRU with
//             linear_before_reset adds before the reset, [directions, hidden]
// -> y [steps, batch, directions, hidden], last h, and an LSTM's last c.
// cell, a Cell; reverse, for the last direction; clip, which may be infinite; and activations,
// alphas and betas, with an Activation and its parameters for each use in each direction.
inline constexpr std::string_view kRecurrence = "Recurrence";
// (those six inputs, y, dy, the last h's gradient, an LSTM's last c's), with the same attributes ->
//   the gradients of `projected`, the first h and the first c, which is zero without an LSTM
//   before    like y: the h that each step began with
//   side      like y: a GRU's reset h; or with linear_before_reset, the gradient of its candidate's
//             matmul. The weights' gradient is a product of these two and the first output.
//   extra     [directions, batch, 3 * hidden], which starts with each row's gradient of that input
inline constexpr std::string_view kRecurrenceGrad = "RecurrenceGrad";

// (x [batch, samples, parts], optional window [length]) -> [batch, frames, bins, parts]: length,
// step, inverse. Real numbers have one part and complex ones two. A frame is `length` samples,
// padded with zeros, and the first `bins` values of its transform are kept. If the output is real,
// the samples are the first half of a conjugate-symmetric spectrum.
inline constexpr std::string_view kFourier = "Fourier";

inline constexpr std::string_view kCumProd = "CumProd";  // As kCumSum.

// (float64 [..., n, n]) -> [...]
inline constexpr std::string_view kDeterminant = "Determinant";
// (float64 [..., n, n]) -> the same: the determinant's derivative for each element.
inline constexpr std::string_view kCofactors = "Cofactors";

// (int64 [rows, length]) -> float32 [rows, columns]. Each time that an n-gram occurs, or with
// `once` if it does at all, its weight goes to its column: items, the n-grams end to end; sizes,
// columns and weights, with one entry for each n-gram; max_skip_count; once.
inline constexpr std::string_view kCountNgrams = "CountNgrams";

}  // namespace kernel_op

enum class Cell : std::uint8_t {
  kPlain,
  kGru,
  kGruLinearBeforeReset,
  kLstm,
  kLstmCoupled,  // Its forget gate is 1 minus its input gate.
};

enum class Activation : std::uint8_t {
  kRelu,
  kTanh,
  kSigmoid,
  kAffine,
  kLeakyRelu,
  kThresholdedRelu,
  kScaledTanh,
  kHardSigmoid,
  kElu,
  kSoftsign,
  kSoftplus,
};

}  // namespace greenroom
