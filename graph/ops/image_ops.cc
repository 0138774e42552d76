// Image ops that are a few steps of other ops.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"
#include "graph/ops/window.h"

namespace greenroom {
namespace {

ValueId Padded(OpContext& op, ValueId x, const Dims& pads, const Dims& axes) {
  return op.Op("Pad", {x}, {{"pads", pads}, {"axes", axes}});
}

// Adds each column to the pixel that it came from, with the batch and the channels innermost.
Status Col2Im(OpContext& op) {
  const Dims x = op.dims(0).Fix();
  GR_ASSIGN(const Dims image, op.StaticInts(1));
  GR_ASSIGN(const Dims block, op.StaticInts(2));
  GR_ASSIGN(Window window, ReadWindow(op, Concatenated({1, 1}, image), block));
  GR_ASSIGN(const Shape positions, Slide(window, /*round_up=*/false));
  const Dims counts = positions.Fix();
  const size_t rank = image.size();
  Dims padded = image;
  for (size_t i = 0; i < rank; ++i) padded[i] += (window.before[i] + window.after[i]).Fix();
  GR_TRY((TensorType{DType::kInt64, padded}.Check()));
  GR_TRY((TensorType{DType::kInt64, Concatenated(block, counts)}.Check()));
  const std::int64_t taps = ElementCount(block);
  GR_REQUIRE(x.size() == 3 && x[1] % taps == 0 && x[2] == ElementCount(counts),
             "an input of {} is not {} blocks of {}", ToString(x), ToString(counts),
             ToString(block));

  Emitter& emit = op.emit();
  ValueId pixels = PaddedCoordinates(op, window, counts, 0);
  for (size_t i = 1; i < rank; ++i) {
    const ValueId size = emit.Scalar(static_cast<double>(padded[i]), DType::kInt64);
    pixels = op.Op("Add", {op.Op("Mul", {pixels, size}), PaddedCoordinates(op, window, counts, i)});
  }
  const std::int64_t channels = x[1] / taps;
  const ValueId columns = emit.Transpose(
      emit.Reshape(emit.Unrounded(op.in(0)), {x[0], channels, taps * x[2]}), {2, 0, 1});
  const ValueId zeros = emit.Fill(0, {emit.dtype(columns), {ElementCount(padded), x[0], channels}});
  const ValueId sums = op.Op("ScatterND", {zeros, emit.Reshape(pixels, {taps * x[2], 1}), columns},
                             {{"reduction", std::string("add")}});
  ValueId y = emit.Reshape(emit.Transpose(sums, {1, 2, 0}), Concatenated({x[0], channels}, padded));
  for (size_t i = 0; i < rank; ++i) y = emit.Slice(y, i + 2, window.before[i], image[i]);
  return op.Return(emit.Cast(y, op.dtype(0)));
}

Status MaxUnpool(OpContext& op) {
  const Shape x = op.dims(0);
  GR_ASSIGN(const Window window, ReadWindow(op, x, op.Ints("kernel_shape", {})));
  GR_REQUIRE(op.dims(1) == x, "indices of {} do not fit an input of {}", ToString(op.dims(1)),
             ToString(x));
  SymbolicType output = op.type(0);
  for (size_t i = 0; i < window.input.size(); ++i) {
    output.dims[i + 2] = (window.input[i] - 1) * window.strides[i] + window.Reach(i) -
                         window.before[i] - window.after[i];
  }
  if (op.has(2)) {
    GR_ASSIGN(const Shape asked, op.StaticSizes(2));
    GR_REQUIRE(asked.size() == x.size() && asked[0] == x[0] && asked[1] == x[1],
               "output_shape {} does not fit an input of {}", ToString(asked), ToString(x));
    // The indices count in this shape, even if it is larger than what the windows cover.
    output.dims = asked;
  }
  GR_TRY(output.Check());
  Emitter& emit = op.emit();
  const auto flat = [&](size_t i) { return emit.Reshape(op.in(i), {ElementCount(x)}); };
  const ValueId zeros = emit.Fill(0, {output.dtype, {ElementCount(output.dims)}});
  return op.Return(emit.Reshape(op.Op("ScatterElements", {zeros, flat(1), flat(0)}), output.dims));
}

Status Lrn(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const Shape dims = op.dims(0);
  const std::int64_t size = op.Int("size", 0);
  GR_REQUIRE(dims.size() >= 2, "the input {} has no channels", ToString(dims));
  GR_REQUIRE(size >= 1, "size is {}", size);
  Emitter& emit = op.emit();
  const ValueId x = emit.Unrounded(op.in(0));
  const auto number = [&](double value) { return emit.Scalar(value, emit.dtype(x)); };
  const std::int64_t before = std::min((size - 1) / 2, dims[1].Fix());
  const std::int64_t after = std::min(size / 2, dims[1].Fix());
  constexpr std::int64_t kWidest = 4096;  // Each channel of the window is a node.
  GR_REQUIRE(before + after < kWidest, "size is {}, and the limit is {}", size, kWidest);
  const ValueId squares = Padded(op, op.Op("Mul", {x, x}), {before, after}, {1});
  ValueId sum = emit.Slice(squares, 1, 0, dims[1]);
  for (std::int64_t i = 1; i <= before + after && emit.status().ok(); ++i) {
    sum = op.Op("Add", {sum, emit.Slice(squares, 1, i, dims[1])});
  }
  const ValueId scale = number(op.Float("alpha", 1e-4F) / static_cast<double>(size));
  const ValueId base = op.Op("Add", {op.Op("Mul", {sum, scale}), number(op.Float("bias", 1))});
  const ValueId y = op.Op("Div", {x, op.Op("Pow", {base, number(op.Float("beta", 0.75F))})});
  return op.Return(emit.Cast(y, op.dtype(0)));
}

Status CenterCropPad(OpContext& op) {
  const Dims dims = op.dims(0).Fix();
  GR_ASSIGN(const Dims sizes, op.StaticInts(1));
  GR_ASSIGN(const Dims axes, NormalizeAxes(op.Ints("axes", AllAxes(dims.size())), dims.size()));
  GR_REQUIRE(sizes.size() == axes.size(), "it has {} sizes for {} axes", sizes.size(), axes.size());
  GR_TRY((TensorType{op.dtype(0), sizes}.Check()));
  Dims pads(2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = sizes[i] - dims[axes[i]];
    pads[i] = growth / 2;
    pads[i + axes.size()] = growth - pads[i];
  }
  return op.Return(Padded(op, op.in(0), pads, axes));
}

}  // namespace

std::vector<OpDef> ImageOps() {
  return {
      {"Col2Im", 3, 3, Col2Im, 1},
      {"MaxUnpool", 2, 3, MaxUnpool, 2},
      {"LRN", 1, 1, Lrn},
      {"CenterCropPad", 2, 2, CenterCropPad, 1},
  };
}

}  // namespace greenroom
