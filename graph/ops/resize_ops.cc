// Resize and Upsample, one axis at a time, as gathers at the positions of a ResizeFilter.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/image_ops.h"
#include "graph/ops/choice.h"
#include "graph/ops/families.h"
#include "graph/tensor/element.h"

namespace greenroom {
namespace {

constexpr std::int64_t kLongestAxis = 1 << 24;

enum class AspectRatio : std::uint8_t { kStretch, kNotLarger, kNotSmaller };

// The defaults are those of Upsample, and of Resize before opset 11.
struct Method {
  Interpolation interpolation = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kAsymmetric;
  NearestRounding rounding = NearestRounding::kByDirection;
  AspectRatio aspect_ratio = AspectRatio::kStretch;
  bool antialias = false;
  bool excludes_outside = false;
  float cubic_coefficient = -0.75F;
  float extrapolation = 0;
};

struct AxisScale {
  std::int64_t axis = 0;
  Dim from;
  Dim to;
  float scale = 1;  // 0 stands for to / from.
  // The part of the input that a crop takes.
  double start = 0;
  double end = 1;
};

Result<Method> ReadMethod(OpContext& op) {
  Method method;
  GR_ASSIGN(method.interpolation,
            ReadChoice<Interpolation>(op, "mode", {"nearest", "linear", "cubic"}));
  if (op.opset() < 11) return method;
  GR_ASSIGN(method.coordinates,
            ReadChoice<Coordinates>(
                op, "coordinate_transformation_mode",
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
                 "align_corners", "asymmetric", "tf_crop_and_resize"}));
  GR_ASSIGN(method.rounding,
            ReadChoice<NearestRounding>(
                op, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  GR_ASSIGN(method.aspect_ratio, ReadChoice<AspectRatio>(op, "keep_aspect_ratio_policy",
                                                         {"stretch", "not_larger", "not_smaller"}));
  method.antialias = op.Int("antialias", 0) != 0;
  method.excludes_outside = op.Int("exclude_outside", 0) != 0;
  method.cubic_coefficient = op.Float("cubic_coeff_a", -0.75F);
  method.extrapolation = op.Float("extrapolation_value", 0);
  return method;
}

// The outputs of a ResizeFilter.
std::vector<ValueId> MakeFilter(Emitter& emit, const Method& method, const AxisScale& axis,
                                bool precise) {
  const double narrowing = method.antialias ? std::min(axis.scale, 1.0F) : 1;
  const double reach =
      std::ceil((method.interpolation == Interpolation::kCubic ? 2 : 1) / narrowing);
  const Shape table = {
      method.interpolation == Interpolation::kNearest ? 1 : 2 * Convert<std::int32_t>(reach),
      axis.to};
  const Result<Tensor> crop = Tensor::From({2}, std::vector{axis.start, axis.end});
  if (!crop.ok()) emit.Fail(crop.status());
  return emit.Kernels(kernel_op::kResizeFilter, {emit.Scalar(0, DType::kInt64)},
                      {{"interpolation", static_cast<std::int64_t>(method.interpolation)},
                       {"coordinates", static_cast<std::int64_t>(method.coordinates)},
                       {"rounding", static_cast<std::int64_t>(method.rounding)},
                       {"antialias", std::int64_t{method.antialias}},
                       {"excludes_outside", std::int64_t{method.excludes_outside}},
                       {"cubic_coefficient", method.cubic_coefficient},
                       {"scale", axis.scale},
                       {"crop", crop.ok() ? *crop : Tensor()},
                       {"precise", std::int64_t{precise}}},
                      {{DType::kInt64, table}, {DType::kFloat64, table}, {DType::kBool, {axis.to}}},
                      {{"from", Shape{axis.from}}});
}

ValueId ApplyFilter(OpContext& op, ValueId x, const AxisScale& axis, ValueId indices,
                    ValueId weights) {
  Emitter& emit = op.emit();
  const Shape dims = emit.dims(x);
  const auto gather = [&](ValueId some) {
    return op.Op("Gather", {x, emit.Reshape(some, {ElementCount(emit.dims(some))})},
                 {{"axis", axis.axis}});
  };
  const Shape table = emit.dims(indices);
  const std::int64_t taps = table[0].Fix();
  if (taps == 1) return gather(indices);
  const Shape trailing(dims.size() - axis.axis - 1, 1);
  weights = emit.Cast(weights, emit.dtype(x));
  if (taps > 4) {
    const Shape spread = Concatenated(Concatenated(DimsBetween(dims, 0, axis.axis), table),
                                      DimsBetween(dims, axis.axis + 1));
    const ValueId terms = op.Op("Mul", {emit.Reshape(gather(indices), spread),
                                        emit.Reshape(weights, Concatenated(table, trailing))});
    return op.Op("ReduceSum", {terms}, {{"axes", Dims{axis.axis}}, {"keepdims", 0}});
  }
  // A few terms are one fused chain.
  ValueId sum;
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    const ValueId weight =
        emit.Reshape(emit.Slice(weights, 0, tap, 1), Concatenated({axis.to}, trailing));
    const ValueId term = op.Op("Mul", {gather(emit.Slice(indices, 0, tap, 1)), weight});
    sum = tap == 0 ? term : op.Op("Add", {sum, term});
  }
  return sum;
}

// The nearest value of an integer type.
ValueId Saturated(OpContext& op, ValueId x, DType dtype) {
  Emitter& emit = op.emit();
  const int bits = static_cast<int>(8 * SizeOf(dtype)) - (IsUnsigned(dtype) ? 0 : 1);
  const double limit = std::ldexp(1, bits);
  return op.Op("Clip",
               {op.Op("Round", {x}), emit.Scalar(IsUnsigned(dtype) ? 0 : -limit, emit.dtype(x)),
                emit.Scalar(limit - 1, emit.dtype(x))});
}

Result<std::vector<AxisScale>> Checked(std::vector<AxisScale> scales) {
  for (const AxisScale& axis : scales) {
    GR_REQUIRE(KnownEqual(axis.to, axis.from) || axis.to <= kLongestAxis,
               "axis {} would have {} elements, and the limit is {}", axis.axis, axis.to,
               kLongestAxis);
  }
  return scales;
}

Result<std::vector<AxisScale>> ScaleAxes(const Shape& dims, const Dims& axes,
                                         const std::vector<double>& factors) {
  GR_REQUIRE(factors.size() == axes.size(), "it has {} scales or sizes for {} axes", factors.size(),
             axes.size());
  std::vector<AxisScale> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto factor = static_cast<float>(factors[i]);
    const Dim from = dims[axes[i]];
    GR_REQUIRE(factor > 0, "axis {} has {} elements and cannot take a scale of {}", axes[i], from,
               factor);
    const Dim exact = Real(RealOp::kMul, Real(RealOp::kFromInteger, from),
                           std::bit_cast<std::int64_t>(double{factor}));
    const Dim to = factor == std::floor(factor)
                       ? from * Convert<std::int64_t>(factor)
                       : Real(RealOp::kToInteger, Real(RealOp::kToFloat32, exact));
    scales.push_back({axes[i], from, to, factor});
  }
  return Checked(std::move(scales));
}

Result<std::vector<AxisScale>> SizeAxes(const Shape& dims, const Dims& axes, const Shape& sizes,
                                        const Method& method) {
  GR_REQUIRE(sizes.size() == axes.size(), "it has {} scales or sizes for {} axes", sizes.size(),
             axes.size());
  const bool keeps_ratio = method.aspect_ratio != AspectRatio::kStretch && !axes.empty();
  std::vector<AxisScale> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisScale& axis = scales.emplace_back(axes[i], dims[axes[i]], sizes[i], 0.0F);
    const bool stays = KnownEqual(axis.from, axis.to);
    GR_REQUIRE(stays || (axis.to >= 0 && (axis.from > 0 || axis.to == 0)),
               "axis {} has {} elements and cannot take a size of {}", axes[i], axis.from, axis.to);
    if (stays) {
      axis.scale = 1;
    } else if (keeps_ratio || method.antialias) {
      axis.scale = axis.from == 0
                       ? 1
                       : static_cast<float>(axis.to.Fix()) / static_cast<float>(axis.from.Fix());
    }
  }
  if (!keeps_ratio) return Checked(std::move(scales));
  const auto [least, most] = std::ranges::minmax(scales, {}, &AxisScale::scale);
  for (AxisScale& axis : scales) {
    axis.scale = method.aspect_ratio == AspectRatio::kNotLarger ? least.scale : most.scale;
    axis.to = Convert<std::int64_t>(std::round(static_cast<float>(axis.from.Fix()) * axis.scale));
  }
  return Checked(std::move(scales));
}

Status CheckAxis(const Method& method, const AxisScale& axis) {
  GR_REQUIRE(axis.from <= kLongestAxis, "axis {} has {} elements, and the limit is {}", axis.axis,
             axis.from, kLongestAxis);
  constexpr std::int64_t kLongestFiltered = 1 << 20;
  const bool is_wide = method.antialias || method.interpolation == Interpolation::kCubic;
  GR_REQUIRE(!is_wide || Max(axis.from, axis.to) <= kLongestFiltered,
             "axis {} goes from {} to {} elements, and this filter's limit is {}", axis.axis,
             axis.from, axis.to, kLongestFiltered);
  return {};
}

Status Resample(OpContext& op, const Method& method, std::vector<AxisScale> scales) {
  Emitter& emit = op.emit();
  SymbolicType output = op.type(0);
  const bool blends = method.interpolation != Interpolation::kNearest;
  GR_REQUIRE(!blends || output.dtype != DType::kBool, "bool input needs the mode nearest");
  for (const AxisScale& axis : scales) output.dims[axis.axis] = axis.to;
  GR_TRY(output.Check());
  if (emit.IsEmpty(output.dims)) return op.Return(emit.Fill(0, output));

  std::erase_if(scales, [](const AxisScale& axis) {
    return KnownEqual(axis.to, axis.from) && (axis.scale == 1 || axis.scale == 0) &&
           axis.start == 0 && axis.end == 1;
  });
  if (scales.empty()) return op.Return(op.in(0));
  // An inner axis is gathered in short runs, so its turn comes when the tensor is smallest.
  std::ranges::sort(scales, {}, [](const AxisScale& axis) {
    const bool shrinks = KnownAtLeast(axis.from - 1, axis.to) || (axis.scale > 0 && axis.scale < 1);
    return shrinks ? axis.axis - std::int64_t{kMaxRank} : std::int64_t{kMaxRank} - axis.axis;
  });

  const bool rounds = blends && IsInteger(output.dtype);
  const DType exact = SizeOf(output.dtype) <= 2 ? DType::kFloat32 : DType::kFloat64;
  ValueId x = rounds ? emit.Cast(op.in(0), exact) : blends ? emit.Unrounded(op.in(0)) : op.in(0);
  ValueId outside;
  for (const AxisScale& axis : scales) {
    GR_TRY(CheckAxis(method, axis));
    GR_TRY(emit.status());
    const std::vector<ValueId> filter =
        MakeFilter(emit, method, axis, blends && emit.dtype(x) == DType::kFloat64);
    GR_TRY(emit.status());
    x = ApplyFilter(op, x, axis, filter[0], filter[1]);
    if (method.coordinates != Coordinates::kCrop) continue;
    const ValueId marks = emit.Reshape(
        filter[2], Concatenated({axis.to}, Shape(output.dims.size() - axis.axis - 1, 1)));
    outside = outside.valid() ? op.Op("Or", {outside, marks}) : marks;
  }
  if (outside.valid()) {
    x = op.Op("Where", {outside, emit.Scalar(method.extrapolation, emit.dtype(x)), x});
  }
  return op.Return(emit.Cast(rounds ? Saturated(op, x, output.dtype) : x, output.dtype));
}

Status Resize(OpContext& op) {
  GR_ASSIGN(const Method method, ReadMethod(op));
  const Shape dims = op.dims(0);
  GR_ASSIGN(const Dims axes, NormalizeAxes(op.Ints("axes", AllAxes(dims.size())), dims.size()));
  const bool by_size = op.has(3) && ElementCount(op.dims(3)) > 0;
  std::vector<AxisScale> scales;
  if (by_size) {
    GR_ASSIGN(const Shape sizes, op.StaticSizes(3));
    GR_ASSIGN(scales, SizeAxes(dims, axes, sizes, method));
  } else {
    GR_ASSIGN(const Tensor factors, op.StaticInput(op.opset() < 11 ? 1 : 2));
    GR_ASSIGN(scales, ScaleAxes(dims, axes, factors.ToDoubles()));
  }
  if (method.coordinates == Coordinates::kCrop) {
    GR_ASSIGN(const Tensor region, op.StaticInput(1));
    const std::vector<double> bounds = region.ToDoubles();
    GR_REQUIRE(bounds.size() == 2 * axes.size(), "roi has {} values for {} axes", bounds.size(),
               axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      scales[i].start = bounds[i];
      scales[i].end = bounds[i + axes.size()];
    }
  }
  return Resample(op, method, std::move(scales));
}

Status Upsample(OpContext& op) {
  Method method;
  GR_ASSIGN(method.interpolation, ReadChoice<Interpolation>(op, "mode", {"nearest", "linear"}));
  std::vector<double> given;
  if (const auto attribute = op.Find<std::vector<float>>("scales")) {
    given.assign(attribute->begin(), attribute->end());
  } else {
    GR_ASSIGN(const Tensor input, op.StaticInput(1));
    given = input.ToDoubles();
  }
  const Shape dims = op.dims(0);
  GR_ASSIGN(std::vector<AxisScale> scales, ScaleAxes(dims, AllAxes(dims.size()), given));
  return Resample(op, method, std::move(scales));
}

}  // namespace

std::vector<OpDef> ResizeOps() {
  return {{"Resize", 1, 4, Resize, 1}, {"Upsample", 1, 2, Upsample, 1}};
}

}  // namespace greenroom
