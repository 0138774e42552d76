// Kernel ops that compute with weights of 8 or 4 bits as they are. They are made only for a device
// that has them. On any other, such weights are turned into floats in each run.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/ir/graph.h"

namespace greenroom {
namespace kernel_op {

// A MatMul with one matrix, and a Conv with its attributes, of int8 or uint8 `x` and constant
// weights. A uint8 weight counts as 128 less. The zero point of `x` is a scalar of its type, and is
// what padding holds. The other optional inputs have a value for each column or channel:
//   sums = (x - x_zero) (weights - weight_zeros) + offsets, in int32, which may be the result;
//   y = clip(sums * scales + bias, low, high), in float32, which may be the result;
//   or round(y) + zero_point, as int8 or uint8.
// `scales` may have one value for all.
inline constexpr std::string_view kIntegerMatMul = "IntegerMatMul";
inline constexpr std::string_view kIntegerConv = "IntegerConv";
enum IntegerInput : std::uint8_t {
  kIntegerX,
  kIntegerWeights,
  kXZero,
  kWeightZeros,
  kOffsets,
  kScales,
  kIntegerBias,
  kIntegerInputs,
};
inline constexpr std::int64_t kMostDepthwiseTaps = 81;
// The sum of two dequantised tensors of one shape, which are its first two inputs, clipped and
// rounded as above. `kXZero` and `kScales` have a float32 for each.
inline constexpr std::string_view kIntegerAdd = "IntegerAdd";

// (float32 x) -> uint8 y, scale, zero point: ONNX's DynamicQuantizeLinear.
inline constexpr std::string_view kDynamicQuantize = "DynamicQuantize";

// A float32 matmul with weights that have a scale and a zero point for each block of the depth.
// (a, uint8 codes [columns, blocks, bytes], scales [columns, blocks], optional uint8 zero points
// like the scales) -> y: bits, quantizes_left. All but `a` are constants. Codes have 4 bits, the
// low ones first, or 8, and a block has a multiple of 16. The zero point is by default the middle
// code. With `quantizes_left`, the kernel may round blocks of `a` to int8.
inline constexpr std::string_view kBlockMatMul = "BlockMatMul";
// Its gradient, from the same constants: (dy, codes, scales, optional zero points) -> da: bits.
inline constexpr std::string_view kBlockMatMulGrad = "BlockMatMulGrad";

}  // namespace kernel_op

// Whether IntegerConv takes such weights: in one group, or with a group for each channel.
bool SuitsIntegerConv(const Dims& weights, std::int64_t groups);

// The input `kWeightZeros` for weights of `dtype` whose zero points are `given`, one for all or one
// for each of `columns`. Nothing if it can be left out.
std::optional<Result<Tensor>> WeightZeros(DType dtype, const Dims& given, std::int64_t columns);

// The attributes of an integer op that does not clip.
Attributes UnclippedAttributes();

}  // namespace greenroom
