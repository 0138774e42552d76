// Ops that slide a window over the spatial axes: convolutions, pools and their gradients.

#include <algorithm>
#include <functional>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"
#include "graph/ops/window.h"

namespace greenroom {
namespace {

constexpr std::int64_t kLargestTransposedStride = 1 << 10;

// The attributes of a kernel op, and the shape of the forward op's output.
struct Geometry {
  Attributes attributes;
  SizeAttributes pads;
  Shape output;
  // What has to be added to the input as real zeros, as Pad takes it. Usually empty.
  Shape real_padding;
};

Result<Window> ReadConvolution(OpContext& op, const Shape& input, const Shape& weights) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType(0, 2));
  GR_REQUIRE(weights.size() == input.size() && ElementCount(weights) > 0,
             "weights of {} do not fit an input of {}", ToString(weights), ToString(input));
  const Dims kernel = DimsBetween(weights, 2).Fix();
  GR_REQUIRE(op.Ints("kernel_shape", kernel) == kernel, "kernel_shape differs from the weights' {}",
             ToString(kernel));
  return ReadWindow(op, input, kernel);
}

Geometry Grouped(const Window& window, std::int64_t group, Shape output) {
  Geometry geometry{window.ToAttributes(), window.Pads(), std::move(output)};
  geometry.attributes["group"] = group;
  return geometry;
}

Status EmitConvolution(OpContext& op, std::string_view kernel, const Geometry& geometry) {
  const Dim channels = geometry.output[1];
  GR_TRY(op.RequireSameType());
  GR_REQUIRE(!op.has(2) || op.dims(2) == Shape{channels}, "the bias is {} for {} channels",
             ToString(op.dims(2)), channels);
  return op.Return(op.emit().Kernel(kernel, {op.in(0), op.in(1), op.in(2)}, geometry.attributes,
                                    {op.dtype(0), geometry.output}, geometry.pads));
}

Status ChannelMismatch(const Shape& input, const Shape& weights, std::int64_t group) {
  return InvalidArgument("weights of {} in {} groups do not fit an input of {}", ToString(weights),
                         group, ToString(input));
}

Result<Geometry> ConvGeometry(OpContext& op, const Shape& input, const Shape& weights) {
  GR_ASSIGN(Window window, ReadConvolution(op, input, weights));
  const std::int64_t group = op.Int("group", 1);
  if (group < 1 || weights[0] % group != 0 || weights[1] * group != input[1]) {
    return ChannelMismatch(input, weights, group);
  }
  GR_ASSIGN(const Shape spatial, Slide(window, /*round_up=*/false));
  return Grouped(window, group, Concatenated({input[0], weights[0]}, spatial));
}

Status Conv(OpContext& op) {
  GR_ASSIGN(Geometry geometry, ConvGeometry(op, op.dims(0), op.dims(1)));
  // Not ONNX's: integer convolutions need plain sums of products, which no transform has rounded.
  if (op.Int("direct", 0) != 0) geometry.attributes["direct"] = std::int64_t{1};
  return EmitConvolution(op, kernel_op::kConv, geometry);
}

Status ConvTranspose(OpContext& op) {
  GR_ASSIGN(Window window, ReadConvolution(op, op.dims(0), op.dims(1)));
  const Shape weights = op.dims(1);
  const std::int64_t group = op.Int("group", 1);
  if (group < 1 || weights[0] % group != 0 || weights[0] != op.dims(0)[1]) {
    return ChannelMismatch(op.dims(0), weights, group);
  }
  const size_t rank = window.input.size();
  const Dims extra = op.Ints("output_padding", Dims(rank, 0));
  GR_TRY(CheckExtents("output_padding", extra, rank, 0));
  const std::optional<Dims> asked = op.Find<Dims>("output_shape");
  if (asked) GR_TRY(CheckExtents("output_shape", *asked, rank, 1));
  Shape spatial;
  for (size_t i = 0; i < rank; ++i) {
    GR_REQUIRE(
        window.strides[i] <= kLargestTransposedStride && window.Reach(i) <= kMostPaddingBeyondInput,
        "the limits are {} for a stride and {} for the window", kLargestTransposedStride,
        kMostPaddingBeyondInput);
    const Dim full = (window.input[i] - 1) * window.strides[i] + window.Reach(i);
    Dim size = full + extra[i] - window.before[i] - window.after[i];
    if (asked || window.PadsToSame()) {
      size = asked ? Dim((*asked)[i]) : window.input[i] * window.strides[i];
      window.SplitPadding(i, Max(full + extra[i] - size, 0));
    }
    window.after[i] = full - window.before[i] - size;
    spatial.push_back(size);
  }
  GR_TRY(CheckExtents("the output's spatial shape", spatial, rank, 1));
  return EmitConvolution(
      op, kernel_op::kConvTranspose,
      Grouped(window, group, Concatenated({op.dims(0)[0], weights[1] * group}, spatial)));
}

Result<Geometry> PoolGeometry(OpContext& op, const Shape& input, bool averages) {
  GR_ASSIGN(Window window, ReadWindow(op, input, op.Ints("kernel_shape", {})));
  GR_ASSIGN(const Shape spatial, Slide(window, op.Int("ceil_mode", 0) != 0));
  const size_t rank = spatial.size();
  Shape needed(rank);  // The padding at the end that the last window reaches.
  bool overhangs = false;
  for (size_t i = 0; i < rank; ++i) {
    GR_REQUIRE(Max(window.before[i], window.after[i]) < window.Reach(i),
               "the padding must be smaller than the window");
    const Dim end = (spatial[i] - 1) * window.strides[i] + window.Reach(i);
    needed[i] = Max(end - window.before[i] - window.input[i], 0);
    overhangs |= !KnownAtLeast(window.after[i], needed[i]);
  }

  Geometry geometry{.output = Concatenated(DimsBetween(input, 0, 2), spatial)};
  bool counts_padding = averages && op.Int("count_include_pad", 0) != 0;
  if (counts_padding && overhangs) {
    // The average counts the declared padding but not what ceil_mode adds, so the first is made
    // real.
    geometry.real_padding =
        Concatenated(Concatenated({0, 0}, window.before), Concatenated({0, 0}, window.after));
    for (size_t i = 0; i < rank; ++i) needed[i] -= window.after[i];
    window.before = window.after = Dims(rank, 0);
    counts_padding = false;
  }
  for (size_t i = 0; i < rank; ++i) window.after[i] = Max(window.after[i], needed[i]);
  geometry.attributes = window.ToAttributes();
  geometry.pads = window.Pads();
  geometry.attributes["count_include_pad"] = static_cast<std::int64_t>(counts_padding);
  return geometry;
}

// MaxPool's second output, from row-major `positions` among the spatial axes.
ValueId IndicesInTensor(OpContext& op, ValueId positions, bool column_major) {
  Emitter& emit = op.emit();
  const auto integer = [&](Dim value) { return IntegerScalar(op, value); };
  const Shape dims = op.dims(0);
  const ValueId planes = op.Op("Range", {integer(0), integer(ElementCount(dims)),
                                         integer(ElementCount(DimsBetween(dims, 2)))});
  ValueId indices =
      emit.Reshape(planes, Concatenated(DimsBetween(dims, 0, 2), Shape(dims.size() - 2, 1)));
  if (!column_major) return op.Op("Add", {indices, positions});
  for (size_t axis = dims.size(); axis-- > 2;) {
    const ValueId coordinate = op.Op("Mod", {positions, integer(dims[axis])});
    const ValueId stride = integer(ElementCount(DimsBetween(dims, 2, axis)));
    indices = op.Op("Add", {indices, op.Op("Mul", {coordinate, stride})});
    positions = op.Op("Div", {positions, integer(dims[axis])});
  }
  return indices;
}

Status Pool(OpContext& op, std::string_view kernel) {
  GR_ASSIGN(const Geometry geometry,
            PoolGeometry(op, op.dims(0), kernel == kernel_op::kAveragePool));
  Emitter& emit = op.emit();
  ValueId x = op.in(0);
  if (const Shape& pads = geometry.real_padding; !pads.empty()) {
    x = op.Op("Pad", {x, IntegerList(op, pads)});
  }
  const DType dtype = kernel == kernel_op::kMaxPoolIndices ? DType::kInt64 : op.dtype(0);
  const ValueId y =
      emit.Kernel(kernel, {x}, geometry.attributes, {dtype, geometry.output}, geometry.pads);
  const bool column_major = op.Int("storage_order", 0) != 0;
  if (kernel != kernel_op::kMaxPool || op.output_count() < 2) return op.Return(y);
  const ValueId positions = emit.Kernel(kernel_op::kMaxPoolIndices, {x}, geometry.attributes,
                                        {DType::kInt64, geometry.output}, geometry.pads);
  return op.Return({y, IndicesInTensor(op, positions, column_major)});
}

// The p-norm of what `sum` adds up.
Status LpNorm(OpContext& op, const std::function<ValueId(ValueId)>& sum) {
  GR_TRY(op.RequireFloat());
  const std::int64_t p = op.Int("p", 2);
  GR_REQUIRE(p >= 1, "p is {}", p);
  Emitter& emit = op.emit();
  const auto power = [&](ValueId x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 0.5) return op.Op("Sqrt", {x});
    return op.Op("Pow", {x, emit.Scalar(exponent, emit.dtype(x))});
  };
  const auto exponent = static_cast<double>(p);
  const ValueId total = sum(power(op.Op("Abs", {emit.Unrounded(op.in(0))}), exponent));
  return op.Return(emit.Cast(power(total, 1 / exponent), op.dtype(0)));
}

Status LpPool(OpContext& op) {
  GR_ASSIGN(Geometry geometry, PoolGeometry(op, op.dims(0), /*averages=*/false));
  geometry.attributes["count_include_pad"] = 1;
  double taps = 1;
  for (const std::int64_t size : op.Ints("kernel_shape", {})) taps *= static_cast<double>(size);
  Emitter& emit = op.emit();
  return LpNorm(op, [&](ValueId x) {
    const ValueId mean = emit.Kernel(kernel_op::kAveragePool, {x}, geometry.attributes,
                                     {emit.dtype(x), geometry.output}, geometry.pads);
    return op.Op("Mul", {mean, emit.Scalar(taps, emit.dtype(x))});
  });
}

Status GlobalLpPool(OpContext& op) {
  const Dims spatial = DimsBetween(AllAxes(op.dims(0).size()), 2);
  return LpNorm(op, [&](ValueId x) {
    return op.Op("ReduceSum", {x}, {{"axes", spatial}, {"noop_with_empty_axes", 1}});
  });
}

// It is an attribute, or input `i`.
Result<Shape> InputShape(OpContext& op, size_t i) {
  GR_ASSIGN(const std::optional<Shape> shape, op.SizesOrAttribute(i, "input_shape"));
  GR_REQUIRE(shape, "it needs an input_shape");
  GR_TRY((SymbolicType{op.dtype(0), *shape}.Check()));
  return *shape;
}

// The gradient, of `dims`, for the op whose output's gradient is the first of `inputs`.
Result<ValueId> Gradient(OpContext& op, std::string_view kernel, const Geometry& geometry,
                         const Shape& dims, std::vector<ValueId> inputs) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType(0, inputs.size()));
  GR_REQUIRE(op.dims(0) == geometry.output, "the gradient is {} and the output is {}",
             ToString(op.dims(0)), ToString(geometry.output));
  if (ElementCount(geometry.output) == 0) return op.emit().Fill(0, {op.dtype(0), dims});
  return op.emit().Kernel(kernel, std::move(inputs), geometry.attributes, {op.dtype(0), dims},
                          geometry.pads);
}

Status ConvInputGrad(OpContext& op) {
  GR_ASSIGN(const Shape input, InputShape(op, 2));
  GR_ASSIGN(const Geometry geometry, ConvGeometry(op, input, op.dims(1)));
  GR_ASSIGN(const ValueId dx,
            Gradient(op, kernel_op::kConvInputGrad, geometry, input, {op.in(0), op.in(1)}));
  return op.Return(dx);
}

Status ConvWeightGrad(OpContext& op) {
  const Shape input = op.dims(1);
  const std::int64_t group = op.Int("group", 1);
  GR_REQUIRE(input.size() >= 3 && op.dims(0).size() == input.size() && group >= 1,
             "a gradient of {} in {} groups does not fit an input of {}", ToString(op.dims(0)),
             group, ToString(input));
  const std::optional<Dims> kernel = op.Find<Dims>("kernel_shape");
  GR_REQUIRE(kernel, "it needs a kernel_shape");
  const Shape weights = Concatenated({op.dims(0)[1], input[1] / group}, *kernel);
  GR_TRY((SymbolicType{op.dtype(0), weights}.Check()));
  GR_ASSIGN(const Geometry geometry, ConvGeometry(op, input, weights));
  GR_ASSIGN(const ValueId dw,
            Gradient(op, kernel_op::kConvWeightGrad, geometry, weights, op.inputs()));
  return op.Return(dw);
}

Status MaxPoolGrad(OpContext& op) {
  GR_ASSIGN(const Geometry geometry, PoolGeometry(op, op.dims(1), /*averages=*/false));
  GR_ASSIGN(const ValueId dx,
            Gradient(op, kernel_op::kMaxPoolGrad, geometry, op.dims(1), op.inputs()));
  return op.Return(dx);
}

Status AveragePoolGrad(OpContext& op) {
  GR_ASSIGN(const Shape input, InputShape(op, 1));
  GR_ASSIGN(const Geometry geometry, PoolGeometry(op, input, /*averages=*/true));
  const Shape& pads = geometry.real_padding;
  Shape padded = input;
  for (size_t i = 0; i < pads.size(); ++i) padded[i % input.size()] += pads[i];
  GR_ASSIGN(ValueId dx, Gradient(op, kernel_op::kAveragePoolGrad, geometry, padded, {op.in(0)}));
  for (size_t i = 0; i < pads.size() / 2; ++i) dx = op.emit().Slice(dx, i, pads[i], input[i]);
  return op.Return(dx);
}

}  // namespace

std::vector<OpDef> WindowOps() {
  return {
      {"Conv", 2, 3, Conv},
      {"ConvTranspose", 2, 3, ConvTranspose},
      {"MaxPool", 1, 1, [](OpContext& op) { return Pool(op, kernel_op::kMaxPool); }},
      {"AveragePool", 1, 1, [](OpContext& op) { return Pool(op, kernel_op::kAveragePool); }},
      {"LpPool", 1, 1, LpPool},
      {"GlobalLpPool", 1, 1, GlobalLpPool},
      {OwnOpName(kernel_op::kMaxPoolIndices), 1, 1,
       [](OpContext& op) { return Pool(op, kernel_op::kMaxPoolIndices); }},
      {OwnOpName(kernel_op::kConvInputGrad), 2, 3, ConvInputGrad, 2},
      {OwnOpName(kernel_op::kConvWeightGrad), 2, 2, ConvWeightGrad},
      {OwnOpName(kernel_op::kMaxPoolGrad), 2, 2, MaxPoolGrad},
      {OwnOpName(kernel_op::kAveragePoolGrad), 1, 2, AveragePoolGrad, 1},
  };
}

}  // namespace greenroom
