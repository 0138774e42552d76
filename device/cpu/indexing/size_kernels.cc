// Kernels whose results follow from sizes alone.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "device/cpu/indexing/image_kernels.h"
#include "graph/kernel_ops/image_ops.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cpu {
namespace {

struct Method {
  Interpolation interpolation;
  Coordinates coordinates;
  NearestRounding rounding;
  bool antialias;
  bool excludes_outside;
  float cubic_coefficient;
};

struct AxisScale {
  std::int64_t from;
  std::int64_t to;
  float scale;
  double start;
  double end;
};

struct Filter {
  std::int64_t taps;
  std::int64_t* indices;
  double* weights;
  std::uint8_t* outside;
};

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

double Nearest(NearestRounding rounding, const AxisScale& axis, double position) {
  if (rounding == NearestRounding::kHalfDown) return std::ceil(position - 0.5);
  if (rounding == NearestRounding::kHalfUp) return std::floor(position + 0.5);
  const bool up =
      rounding == NearestRounding::kByDirection ? axis.scale < 1 : rounding == NearestRounding::kUp;
  return up ? std::ceil(position) : std::floor(position);
}

// Positions are in float32, as in the frameworks that export this op, unless they are `precise` or
// choose one element and can be exact.
void MakeFilter(const Method& method, const AxisScale& axis, bool precise, const Filter& filter) {
  const bool nearest = method.interpolation == Interpolation::kNearest;
  const bool cubic = method.interpolation == Interpolation::kCubic;
  const double narrowing = method.antialias ? std::min(axis.scale, 1.0F) : 1;
  const std::int64_t reach = filter.taps / 2;
  const auto last = static_cast<double>(axis.from - 1);
  std::fill_n(filter.indices, filter.taps * axis.to, 0);
  std::fill_n(filter.weights, filter.taps * axis.to, 0.0);
  std::fill_n(filter.outside, axis.to, 0);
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
}

Result<BuiltKernel> BuildFilter(const KernelRequest& request, const Context& /*context*/) {
  const Node& node = request.node;
  const Method method{static_cast<Interpolation>(node.Int("interpolation")),
                      static_cast<Coordinates>(node.Int("coordinates")),
                      static_cast<NearestRounding>(node.Int("rounding")),
                      node.Int("antialias") != 0,
                      node.Int("excludes_outside") != 0,
                      node.Float("cubic_coefficient")};
  const std::vector<double> crop = node.Table("crop").ToDoubles();
  AxisScale axis{node.Ints("from")[0], request.output().dims[1], node.Float("scale"), crop[0],
                 crop[1]};
  if (axis.scale == 0) axis.scale = static_cast<float>(axis.to) / static_cast<float>(axis.from);
  KernelPlan plan = DensePlan(request, "scalar");
  plan.nanoseconds = 20 * static_cast<double>(ElementCount(request.output().dims));
  return MakeKernel(std::move(plan), [=, taps = request.output().dims[0],
                                      precise = node.Int("precise") != 0](const LaunchArgs& args) {
    MakeFilter(method, axis, precise,
               {taps, args.out<std::int64_t>(0), args.out<double>(1), args.out<std::uint8_t>(2)});
    return Status();
  });
}

Result<BuiltKernel> BuildSizes(const KernelRequest& request, const Context& /*context*/) {
  GR_ASSIGN(const Tensor sizes, SizesAsTensor(request.node.Ints("values"), request.output()));
  return MakeKernel(DensePlan(request, "copy"),
                    [sizes, bytes = request.output().bytes()](const LaunchArgs& args) {
                      std::memcpy(args.outputs[0], sizes.data(), bytes.count());
                      return Status();
                    });
}

}  // namespace

KernelDef ResizeFilterKernel() { return {Always, BuildFilter}; }
KernelDef SizesKernel() { return {Always, BuildSizes}; }

}  // namespace greenroom::cpu
