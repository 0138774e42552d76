// Resize and Upsample, one axis at a time, as gathers at positions that are computed here.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/image_ops.h"
#include "graph/ops/choice.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

constexpr std::int64_t kLongestAxis = 1 << 24;

enum class Coordinates : std::uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kHalfPixelForNearest,
  kAlignCorners,
  kAsymmetric,
  kCrop,
};
// Before opset 11 the rounding follows the direction: down when growing, up when shrinking.
enum class Rounding : std::uint8_t { kHalfDown, kHalfUp, kDown, kUp, kByDirection };
enum class AspectRatio : std::uint8_t { kStretch, kNotLarger, kNotSmaller };

// The defaults are those of Upsample, and of Resize before opset 11.
struct Method {
  Interpolation interpolation = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kAsymmetric;
  Rounding rounding = Rounding::kByDirection;
  AspectRatio aspect_ratio = AspectRatio::kStretch;
  bool antialias = false;
  bool excludes_outside = false;
  float cubic_coefficient = -0.75F;
  float extrapolation = 0;
};

struct AxisScale {
  std::int64_t axis = 0;
  std::int64_t from = 0;
  std::int64_t to = 0;
  float scale = 1;
  // The part of the input that a crop takes.
  double start = 0;
  double end = 1;
};

// Each output element of an axis is a weighted sum of `taps` input elements.
struct Filter {
  std::int64_t taps = 1;
  Dims indices;                 // [taps, to]
  std::vector<double> weights;  // Likewise.
  std::vector<std::uint8_t> outside;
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
            ReadChoice<Rounding>(op, "nearest_mode",
                                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  GR_ASSIGN(method.aspect_ratio, ReadChoice<AspectRatio>(op, "keep_aspect_ratio_policy",
                                                         {"stretch", "not_larger", "not_smaller"}));
  method.antialias = op.Int("antialias", 0) != 0;
  method.excludes_outside = op.Int("exclude_outside", 0) != 0;
  method.cubic_coefficient = op.Float("cubic_coeff_a", -0.75F);
  method.extrapolation = op.Float("extrapolation_value", 0);
  return method;
}

// Where output element `index` lies in the input.
template <class T>
T SourcePosition(Coordinates coordinates, const AxisScale& axis, std::int64_t index) {
  constexpr T kHalf = 0.5;
  const auto x = static_cast<T>(index);
  const auto from = static_cast<T>(axis.from);
  const auto to = static_cast<T>(axis.to);
  const T scale = axis.scale == static_cast<float>(to / from) ? to / from : axis.scale;
  const auto start = static_cast<T>(axis.start);
  const auto end = static_cast<T>(axis.end);
  const T half_pixel = (x + kHalf) / scale - kHalf;
  switch (coordinates) {
    case Coordinates::kHalfPixel:
      break;
    case Coordinates::kHalfPixelSymmetric:
      return static_cast<T>(from / 2 * (1 - to / (scale * from)) + (x + 0.5) / scale - 0.5);
    case Coordinates::kPytorchHalfPixel:
      return axis.to > 1 ? half_pixel : 0;
    case Coordinates::kHalfPixelForNearest:
      return (x + kHalf) / scale;
    case Coordinates::kAlignCorners:
      return axis.to > 1 ? x * (from - 1) / (to - 1) : 0;
    case Coordinates::kAsymmetric:
      return x / scale;
    case Coordinates::kCrop:
      return axis.to > 1 ? start * (from - 1) + x * (end - start) * (from - 1) / (to - 1)
                         : kHalf * (start + end) * (from - 1);
  }
  return half_pixel;
}

// The same as one quotient of whole numbers, if the scale is the ratio of the two lengths. A
// position that falls on an element, or midway between two, is then exactly there.
std::optional<double> ExactPosition(Coordinates coordinates, const AxisScale& axis,
                                    std::int64_t index) {
  const auto x = static_cast<double>(index);
  const auto from = static_cast<double>(axis.from);
  const auto to = static_cast<double>(axis.to);
  if (coordinates == Coordinates::kAlignCorners)
    return SourcePosition<double>(coordinates, axis, index);
  if (coordinates == Coordinates::kCrop || axis.scale != static_cast<float>(to / from))
    return std::nullopt;
  if (coordinates == Coordinates::kAsymmetric) return x * from / to;
  if (coordinates == Coordinates::kHalfPixelForNearest) return (x + 0.5) * from / to;
  if (coordinates == Coordinates::kPytorchHalfPixel && axis.to == 1) return 0;
  return ((x + 0.5) * from - 0.5 * to) / to;
}

double Nearest(Rounding rounding, const AxisScale& axis, double position) {
  if (rounding == Rounding::kHalfDown) return std::ceil(position - 0.5);
  if (rounding == Rounding::kHalfUp) return std::floor(position + 0.5);
  const bool up = rounding == Rounding::kByDirection ? axis.scale < 1 : rounding == Rounding::kUp;
  return up ? std::ceil(position) : std::floor(position);
}

// Positions are in float32, as in the frameworks that export this op, unless they are `precise` or
// choose one element and can be exact.
Filter MakeFilter(const Method& method, const AxisScale& axis, bool precise) {
  const bool nearest = method.interpolation == Interpolation::kNearest;
  const bool cubic = method.interpolation == Interpolation::kCubic;
  const double narrowing = method.antialias ? std::min(axis.scale, 1.0F) : 1;
  const auto reach = static_cast<std::int64_t>(std::ceil((cubic ? 2 : 1) / narrowing));
  const auto last = static_cast<double>(axis.from - 1);
  Filter filter{.taps = nearest ? 1 : 2 * reach};
  filter.indices.resize(filter.taps * axis.to);
  filter.weights.resize(filter.taps * axis.to);
  filter.outside.resize(axis.to);
  for (std::int64_t i = 0; i < axis.to; ++i) {
    double position = precise ? SourcePosition<double>(method.coordinates, axis, i)
                              : SourcePosition<float>(method.coordinates, axis, i);
    if (method.coordinates == Coordinates::kCrop && !(position >= 0 && position <= last)) {
      filter.outside[i] = 1;
      continue;
    }
    if (nearest) {
      position = ExactPosition(method.coordinates, axis, i).value_or(position);
      position = Nearest(method.rounding, axis, position);
    }
    if (filter.taps <= 2) position = std::clamp(position, 0.0, last);
    const double first = nearest ? position : std::floor(position) - static_cast<double>(reach - 1);
    double total = 0;
    for (std::int64_t tap = 0; tap < filter.taps; ++tap) {
      const double at = first + static_cast<double>(tap);
      filter.indices[tap * axis.to + i] = static_cast<std::int64_t>(std::clamp(at, 0.0, last));
      if (method.excludes_outside && (at < 0 || at > last)) continue;
      const double distance = std::abs(at - position) * narrowing;
      total += filter.weights[tap * axis.to + i] =
          cubic ? CubicWeight<double>(distance, method.cubic_coefficient)
                : std::max(1 - distance, 0.0);
    }
    for (std::int64_t tap = 0; tap < filter.taps && total != 0; ++tap) {
      filter.weights[tap * axis.to + i] /= total;
    }
  }
  return filter;
}

ValueId ApplyFilter(OpContext& op, ValueId x, const AxisScale& axis, const Filter& filter) {
  Emitter& emit = op.emit();
  const Dims dims = emit.dims(x);
  const auto gather = [&](ValueId indices) {
    const std::int64_t count = ElementCount(emit.dims(indices));
    return op.Op("Gather", {x, emit.Reshape(indices, {count})}, {{"axis", axis.axis}});
  };
  const Dims table = {filter.taps, axis.to};
  const ValueId indices = emit.Constant(Tensor::From(table, filter.indices));
  if (filter.taps == 1) return gather(indices);
  const Dims trailing(dims.size() - axis.axis - 1, 1);
  const ValueId weights =
      emit.Cast(emit.Constant(Tensor::From(table, filter.weights)), emit.dtype(x));
  if (filter.taps > 4) {
    const Dims spread = Concatenated(Concatenated(DimsBetween(dims, 0, axis.axis), table),
                                     DimsBetween(dims, axis.axis + 1));
    const ValueId terms = op.Op("Mul", {emit.Reshape(gather(indices), spread),
                                        emit.Reshape(weights, Concatenated(table, trailing))});
    return op.Op("ReduceSum", {terms}, {{"axes", Dims{axis.axis}}, {"keepdims", 0}});
  }
  // A few terms are one fused chain.
  ValueId sum;
  for (std::int64_t tap = 0; tap < filter.taps; ++tap) {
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

// `given` has a size or a scale for each of `axes`.
Result<std::vector<AxisScale>> MeasureAxes(const Dims& dims, const Dims& axes,
                                           const std::vector<double>& given, bool by_size,
                                           AspectRatio aspect_ratio) {
  GR_REQUIRE(given.size() == axes.size(), "it has {} scales or sizes for {} axes", given.size(),
             axes.size());
  std::vector<float> factors(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto value = static_cast<float>(given[i]);
    const auto from = static_cast<float>(dims[axes[i]]);
    GR_REQUIRE(by_size ? value >= 0 && (from > 0 || value == 0) : value > 0,
               "axis {} has {} elements and cannot take a {} of {}", axes[i], dims[axes[i]],
               by_size ? "size" : "scale", value);
    factors[i] = !by_size ? value : from > 0 ? value / from : 1;
  }
  const bool keeps_ratio = by_size && aspect_ratio != AspectRatio::kStretch && !axes.empty();
  if (keeps_ratio) {
    const auto [least, most] = std::ranges::minmax(factors);
    std::ranges::fill(factors, aspect_ratio == AspectRatio::kNotLarger ? least : most);
  }
  std::vector<AxisScale> scales(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    scales[i] = {axes[i], dims[axes[i]], dims[axes[i]], factors[i]};
    const auto from = static_cast<float>(dims[axes[i]]);
    if (by_size && !keeps_ratio ? given[i] == static_cast<double>(dims[axes[i]]) : factors[i] == 1)
      continue;
    const float exact = from * factors[i];
    const double to = keeps_ratio ? std::round(exact) : by_size ? given[i] : std::floor(exact);
    GR_REQUIRE(to <= kLongestAxis, "axis {} would have {} elements, and the limit is {}", axes[i],
               to, kLongestAxis);
    scales[i].to = static_cast<std::int64_t>(to);
  }
  return scales;
}

Status CheckAxis(const Method& method, const AxisScale& axis) {
  GR_REQUIRE(axis.from <= kLongestAxis, "axis {} has {} elements, and the limit is {}", axis.axis,
             axis.from, kLongestAxis);
  // The tables of a wide filter are made on the host, outside the budget.
  constexpr std::int64_t kLongestFiltered = 1 << 20;
  const bool is_wide = method.antialias || method.interpolation == Interpolation::kCubic;
  GR_REQUIRE(!is_wide || std::max(axis.from, axis.to) <= kLongestFiltered,
             "axis {} goes from {} to {} elements, and this filter's limit is {}", axis.axis,
             axis.from, axis.to, kLongestFiltered);
  return {};
}

Status Resample(OpContext& op, const Method& method, std::vector<AxisScale> scales) {
  Emitter& emit = op.emit();
  TensorType output = op.type(0);
  const bool blends = method.interpolation != Interpolation::kNearest;
  GR_REQUIRE(!blends || output.dtype != DType::kBool, "bool input needs the mode nearest");
  for (const AxisScale& axis : scales) output.dims[axis.axis] = axis.to;
  GR_TRY(output.Check());
  if (ElementCount(output.dims) == 0) return op.Return(emit.Fill(0, output));

  std::erase_if(scales, [](const AxisScale& axis) {
    return axis.to == axis.from && axis.scale == 1 && axis.start == 0 && axis.end == 1;
  });
  if (scales.empty()) return op.Return(op.in(0));
  // An inner axis is gathered in short runs, so its turn comes when the tensor is smallest.
  std::ranges::sort(scales, {}, [](const AxisScale& axis) {
    return axis.to < axis.from ? axis.axis - std::int64_t{kMaxRank}
                               : std::int64_t{kMaxRank} - axis.axis;
  });

  const bool rounds = blends && IsInteger(output.dtype);
  const DType exact = SizeOf(output.dtype) <= 2 ? DType::kFloat32 : DType::kFloat64;
  ValueId x = rounds ? emit.Cast(op.in(0), exact) : blends ? emit.Unrounded(op.in(0)) : op.in(0);
  ValueId outside;
  for (const AxisScale& axis : scales) {
    GR_TRY(CheckAxis(method, axis));
    GR_TRY(emit.status());
    const Filter filter = MakeFilter(method, axis, blends && emit.dtype(x) == DType::kFloat64);
    x = ApplyFilter(op, x, axis, filter);
    if (std::ranges::count(filter.outside, 1) == 0) continue;
    const Dims shape = Concatenated({axis.to}, Dims(output.dims.size() - axis.axis - 1, 1));
    const ValueId marks =
        emit.Cast(emit.Constant(Tensor::From(shape, filter.outside)), DType::kBool);
    outside = outside.valid() ? op.Op("Or", {outside, marks}) : marks;
  }
  if (outside.valid()) {
    x = op.Op("Where", {outside, emit.Scalar(method.extrapolation, emit.dtype(x)), x});
  }
  return op.Return(emit.Cast(rounds ? Saturated(op, x, output.dtype) : x, output.dtype));
}

Status Resize(OpContext& op) {
  GR_ASSIGN(const Method method, ReadMethod(op));
  const Dims dims = op.dims(0);
  GR_ASSIGN(const Dims axes, NormalizeAxes(op.Ints("axes", AllAxes(dims.size())), dims.size()));
  const bool by_size = op.has(3) && ElementCount(op.dims(3)) > 0;
  const size_t scales_input = op.opset() < 11 ? 1 : 2;
  GR_ASSIGN(const Tensor given, op.StaticInput(by_size ? 3 : scales_input));
  GR_ASSIGN(std::vector<AxisScale> scales,
            MeasureAxes(dims, axes, given.ToDoubles(), by_size, method.aspect_ratio));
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
  const Dims dims = op.dims(0);
  GR_ASSIGN(std::vector<AxisScale> scales,
            MeasureAxes(dims, AllAxes(dims.size()), given, /*by_size=*/false, method.aspect_ratio));
  return Resample(op, method, std::move(scales));
}

}  // namespace

std::vector<OpDef> ResizeOps() {
  return {{"Resize", 1, 4, Resize, 1}, {"Upsample", 1, 2, Upsample, 1}};
}

}  // namespace greenroom
