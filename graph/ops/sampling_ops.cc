// Ops that read an image at coordinates which come from the data, and AffineGrid, which makes
// those.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/image_ops.h"
#include "graph/ops/choice.h"
#include "graph/ops/families.h"
#include "graph/ops/window.h"

namespace greenroom {
namespace {

// Checks the shapes, and samples `x` at `grid`.
Result<ValueId> SampleGrid(OpContext& op, ValueId x, ValueId grid, Interpolation interpolation,
                           Border border, GridUnits units) {
  Emitter& emit = op.emit();
  GR_TRY(emit.status());
  const Shape image = emit.dims(x);
  const Shape points = emit.dims(grid);
  GR_REQUIRE(image.size() >= 3 && points.size() >= 3 && points[0] == image[0] &&
                 points.back() == std::ssize(image) - 2,
             "a grid of {} does not fit an input of {}", ToString(points), ToString(image));
  if (image.size() - 2 > kMostSampledAxes) {
    return Unsupported("the input has more than the limit of {} spatial axes", kMostSampledAxes);
  }
  GR_TRY(CheckExtents("the input's spatial shape", DimsBetween(image, 2), image.size() - 2, 1));
  const Shape output =
      Concatenated(DimsBetween(image, 0, 2), DimsBetween(points, 1, points.size() - 1));
  return emit.Kernel(kernel_op::kGridSample, {x, emit.Cast(grid, emit.dtype(x))},
                     {{"interpolation", static_cast<std::int64_t>(interpolation)},
                      {"border", static_cast<std::int64_t>(border)},
                      {"units", static_cast<std::int64_t>(units)}},
                     {emit.dtype(x), output});
}

Status GridSample(OpContext& op) {
  GR_REQUIRE(IsFloat(op.dtype(1)), "the grid is {}", NameOf(op.dtype(1)));
  GR_REQUIRE(op.dims(0).size() == op.dims(1).size(), "a grid of {} does not fit an input of {}",
             ToString(op.dims(1)), ToString(op.dims(0)));
  // Opset 20 dropped the prefix from "bilinear" and "bicubic", and exporters use either name.
  const bool prefixed = op.String("mode", "").starts_with("bi");
  GR_ASSIGN(
      const Interpolation interpolation,
      ReadChoice(op, "mode",
                 {"nearest", prefixed ? "bilinear" : "linear", prefixed ? "bicubic" : "cubic"},
                 Interpolation::kLinear));
  GR_ASSIGN(const Border border,
            ReadChoice<Border>(op, "padding_mode", {"zeros", "border", "reflection"}));
  const GridUnits units = op.Int("align_corners", 0) != 0 ? GridUnits::kCentres : GridUnits::kEdges;
  Emitter& emit = op.emit();
  const bool narrow = SizeOf(op.dtype(0)) <= 2 || op.dtype(0) == DType::kFloat32;
  const ValueId x = emit.Cast(op.in(0), narrow ? DType::kFloat32 : DType::kFloat64);
  GR_ASSIGN(const ValueId y, SampleGrid(op, x, op.in(1), interpolation, border, units));
  return op.Return(emit.Cast(y, op.dtype(0)));
}

// In float64, so that coordinates near zero keep their digits.
Status AffineGrid(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_ASSIGN(const Dims size, op.StaticInts(1));
  const std::int64_t rank = std::ssize(size) - 2;
  GR_REQUIRE((rank == 2 || rank == 3) && op.dims(0).Fix() == (Dims{size[0], rank, rank + 1}),
             "theta of {} does not fit a size of {}", ToString(op.dims(0)), ToString(size));
  GR_TRY(CheckExtents("the spatial size", DimsBetween(size, 2), rank, 0));
  const bool aligns = op.Int("align_corners", 0) != 0;
  Emitter& emit = op.emit();
  const auto number = [&](std::int64_t value) {
    return emit.Scalar(static_cast<double>(value), DType::kFloat64);
  };
  const ValueId theta = emit.Cast(op.in(0), DType::kFloat64);
  const auto column = [&](std::int64_t i) {
    return emit.Reshape(emit.Slice(theta, 2, i, 1),
                        Concatenated(Concatenated({size[0]}, Dims(rank, 1)), {rank}));
  };
  ValueId grid = column(rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const std::int64_t count = size[axis + 2];
    const ValueId steps = op.Op("Range", {number(1 - count), number(count), number(2)});
    const ValueId coordinates =
        op.Op("Div", {emit.Reshape(steps, Concatenated({count}, Dims(rank - axis, 1))),
                      number(aligns && count > 1 ? count - 1 : count)});
    grid = op.Op("Add", {grid, op.Op("Mul", {coordinates, column(rank - 1 - axis)})});
  }
  return op.Return(emit.Cast(grid, op.dtype(0)));
}

// Checks input 0, and input 1 as regions of `width` numbers, and applies `kernel` to them.
Status PoolRegions(OpContext& op, std::string_view kernel, std::int64_t width, const Dims& bins,
                   Attributes attributes) {
  GR_TRY(op.RequireFloat());
  const Shape image = op.dims(0);
  const Shape regions = op.dims(1);
  GR_REQUIRE(image.size() == 4, "the input is {}, not a batch of images", ToString(image));
  GR_REQUIRE(op.dtype(1) == op.dtype(0) && regions.size() == 2 && regions[1] == width,
             "the regions are {}, and must be {}[count, {}]", op.type(1).ToString(),
             NameOf(op.dtype(0)), width);
  GR_TRY(CheckExtents("the input's spatial shape", DimsBetween(image, 2), 2, 1));
  GR_TRY(CheckExtents("the output's spatial shape", bins, 2, 1));
  GR_REQUIRE(image[0] > 0 || regions[0] == 0, "there are regions but no image");
  attributes["spatial_scale"] = op.Float("spatial_scale", 1);
  Emitter& emit = op.emit();
  std::vector<ValueId> inputs = {emit.Unrounded(op.in(0)), emit.Unrounded(op.in(1))};
  if (op.has(2)) inputs.push_back(emit.Cast(op.in(2), DType::kInt64));
  const SymbolicType output{emit.dtype(inputs[0]), {regions[0], image[1], bins[0], bins[1]}};
  return op.Return(
      emit.Cast(emit.Kernel(kernel, inputs, std::move(attributes), output), op.dtype(0)));
}

Status RoiAlign(OpContext& op) {
  GR_REQUIRE(IsInteger(op.dtype(2)) && op.dims(2) == DimsBetween(op.dims(1), 0, 1),
             "batch indices of {} do not fit regions of {}", op.type(2).ToString(),
             ToString(op.dims(1)));
  const std::int64_t ratio = op.Int("sampling_ratio", 0);
  GR_REQUIRE(ratio <= kMostSamplesPerBin, "sampling_ratio is {}, and the limit is {}", ratio,
             kMostSamplesPerBin);
  GR_ASSIGN(const std::int64_t largest, ReadChoice<std::int64_t>(op, "mode", {"avg", "max"}));
  GR_ASSIGN(
      const std::int64_t half_pixel,
      ReadChoice<std::int64_t>(op, "coordinate_transformation_mode",
                               {"output_half_pixel", "half_pixel"}, op.opset() >= 16 ? 1 : 0));
  return PoolRegions(op, kernel_op::kRoiAlign, 4,
                     {op.Int("output_height", 1), op.Int("output_width", 1)},
                     {{"half_pixel", half_pixel},
                      {"largest", largest},
                      {"sampling_ratio", std::max<std::int64_t>(ratio, 0)}});
}

Status MaxRoiPool(OpContext& op) {
  return PoolRegions(op, kernel_op::kMaxRoiPool, 5, op.Ints("pooled_shape", {}), {});
}

// Samples the input under each tap of each window, and multiplies that matrix by the weights.
Status DeformConv(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType());
  const Shape x = op.dims(0);
  const Dims w = op.dims(1).Fix();
  const Dims kernel = DimsBetween(w, 2);
  const std::int64_t groups = op.Int("group", 1);
  const std::int64_t offset_groups = op.Int("offset_group", 1);
  GR_ASSIGN(Window window, ReadWindow(op, x, kernel));
  GR_REQUIRE(op.Ints("kernel_shape", kernel) == kernel, "kernel_shape differs from the weights' {}",
             ToString(kernel));
  GR_REQUIRE(ElementCount(w) > 0 && groups >= 1 && w[0] % groups == 0 && w[1] * groups == x[1] &&
                 offset_groups >= 1 && x[1] % offset_groups == 0,
             "weights of {} in {} groups and {} offset groups do not fit an input of {}",
             ToString(w), groups, offset_groups, ToString(x));
  GR_ASSIGN(const Shape spatial, Slide(window, /*round_up=*/false));
  const std::int64_t rank = std::ssize(spatial);
  const std::int64_t taps = ElementCount(kernel);
  const Shape offsets = Concatenated({x[0], offset_groups * taps * rank}, spatial);
  const Shape mask = Concatenated({x[0], offset_groups * taps}, spatial);
  GR_REQUIRE(op.dims(2) == offsets, "the offsets are {}, not {}", ToString(op.dims(2)),
             ToString(offsets));
  GR_REQUIRE(!op.has(3) || op.dims(3).Fix() == Dims{w[0]}, "the bias is {} for {} channels",
             ToString(op.dims(3)), w[0]);
  GR_REQUIRE(!op.has(4) || op.dims(4) == mask, "the mask is {}, not {}", ToString(op.dims(4)),
             ToString(mask));

  Emitter& emit = op.emit();
  const auto in = [&](size_t i, const Shape& dims) {
    return emit.Reshape(emit.Unrounded(op.in(i)), dims);
  };
  const Dim images = x[0] * offset_groups;
  const Dim places = ElementCount(spatial);
  const ValueId image = in(0, Concatenated({images, x[1] / offset_groups}, window.input));
  std::vector<ValueId> coordinates(rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    coordinates[axis] =
        emit.Reshape(PaddedCoordinates(op, window, spatial, axis), {taps, 1, places});
  }
  const ValueId undeformed = op.Op("Sub", {op.Op("Concat", coordinates, {{"axis", 1}}),
                                           emit.Sizes(window.before, {DType::kInt64, {rank, 1}})});
  const ValueId deformed =
      op.Op("Add", {in(2, {images, taps, rank, places}), emit.Cast(undeformed, emit.dtype(image))});
  // A grid lists the innermost axis first.
  const ValueId grid = emit.Slice(emit.Transpose(deformed, {0, 3, 1, 2}), 3, rank - 1, rank, -1);
  GR_ASSIGN(ValueId columns, SampleGrid(op, image, grid, Interpolation::kLinear, Border::kZeros,
                                        GridUnits::kPixels));
  if (op.has(4)) {
    columns =
        op.Op("Mul", {columns, emit.Transpose(in(4, {images, 1, taps, places}), {0, 1, 3, 2})});
  }

  columns =
      emit.Transpose(emit.Reshape(columns, {x[0], groups, w[1], places, taps}), {0, 1, 3, 4, 2});
  const ValueId weights = emit.Transpose(in(1, {groups, w[0] / groups, w[1], taps}), {0, 3, 2, 1});
  const ValueId product =
      op.Op("MatMul", {emit.Reshape(columns, {x[0], groups, places, taps * w[1]}),
                       emit.Reshape(weights, {groups, taps * w[1], w[0] / groups})});
  ValueId y =
      emit.Reshape(emit.Transpose(product, {0, 1, 3, 2}), Concatenated({x[0], w[0]}, spatial));
  if (op.has(3)) y = op.Op("Add", {y, in(3, Concatenated({w[0]}, Dims(rank, 1)))});
  return op.Return(emit.Cast(y, op.dtype(0)));
}

}  // namespace

std::vector<OpDef> SamplingOps() {
  return {
      {"GridSample", 2, 2, GridSample}, {"AffineGrid", 2, 2, AffineGrid, 1},
      {"RoiAlign", 3, 3, RoiAlign},     {"MaxRoiPool", 2, 2, MaxRoiPool},
      {"DeformConv", 3, 5, DeformConv},
  };
}

}  // namespace greenroom
