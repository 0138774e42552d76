// Resize, one axis at a time, as gathers at positions that are computed here.

#include <algorithm>
#include <cmath>

#include "graph/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

constexpr std::int64_t kLongestAxis = 1 << 24;

struct AxisScale {
  std::int64_t axis = 0;
  std::int64_t from = 0;
  std::int64_t to = 0;
  float scale = 1;
};

// Where output element `index` lies in the input. In float32, because ties between two neighbours
// have to fall as they do in the frameworks that export this op.
Result<float> SourcePosition(const std::string& mode, const AxisScale& axis, std::int64_t index) {
  const auto x = static_cast<float>(index);
  const auto from = static_cast<float>(axis.from);
  const auto to = static_cast<float>(axis.to);
  const float half_pixel = (x + 0.5F) / axis.scale - 0.5F;
  if (mode == "half_pixel") return half_pixel;
  if (mode == "pytorch_half_pixel") return axis.to > 1 ? half_pixel : 0;
  if (mode == "asymmetric") return x / axis.scale;
  if (mode == "align_corners") {
    // ONNX's reference divides by the fractional length, and ONNX Runtime by the rounded one.
    if (std::abs(axis.scale * from - to) > 1e-6F * to) {
      return Unsupported("align_corners with a scale that gives a fractional length is ambiguous");
    }
    return axis.to > 1 ? x * (from - 1) / (to - 1) : 0;
  }
  if (mode == "half_pixel_symmetric") return from / 2 * (1 - to / (axis.scale * from)) + half_pixel;
  return Unsupported("coordinate_transformation_mode {} is not supported", Quoted(mode));
}

Result<float> Nearest(const std::string& mode, float position) {
  if (mode == "round_prefer_floor") return std::ceil(position - 0.5F);
  if (mode == "round_prefer_ceil") return std::floor(position + 0.5F);
  if (mode == "floor") return std::floor(position);
  if (mode == "ceil") return std::ceil(position);
  return InvalidArgument("nearest_mode is {}", Quoted(mode));
}

Result<std::vector<AxisScale>> ReadScales(OpContext& op) {
  const Dims dims = op.dims(0);
  GR_ASSIGN(const Dims axes, NormalizeAxes(op.Ints("axes", AllAxes(dims.size())), dims.size()));
  const bool by_size = op.has(3) && ElementCount(op.dims(3)) > 0;
  const size_t scales_input = op.opset() < 11 ? 1 : 2;
  GR_ASSIGN(const Tensor given, op.StaticInput(by_size ? 3 : scales_input));
  const std::vector<double> values = given.ToDoubles();
  GR_REQUIRE(values.size() == axes.size(), "it has {} scales or sizes for {} axes", values.size(),
             axes.size());
  std::vector<AxisScale> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto from = static_cast<float>(dims[axes[i]]);
    const auto value = static_cast<float>(values[i]);
    if (value == (by_size ? from : 1)) continue;
    const float to = by_size ? value : std::floor(from * value);
    GR_REQUIRE(from > 0 && to >= 1 && std::max(from, to) <= kLongestAxis,
               "axis {} would go from {} to {} elements, and 1 to {} are possible", axes[i], from,
               to, kLongestAxis);
    scales.push_back(
        {axes[i], dims[axes[i]], static_cast<std::int64_t>(to), by_size ? to / from : value});
  }
  return scales;
}

Status Resize(OpContext& op) {
  const bool old = op.opset() < 11;
  const std::string mode = op.String("mode", "nearest");
  const std::string coordinates =
      op.String("coordinate_transformation_mode", old ? "asymmetric" : "half_pixel");
  const std::string rounding = op.String("nearest_mode", "round_prefer_floor");
  for (const char* unused : {"cubic_coeff_a", "exclude_outside", "extrapolation_value"}) {
    op.Ignore(unused);
  }
  if ((mode != "nearest" && mode != "linear") || op.Int("antialias", 0) != 0 ||
      op.String("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return Unsupported("only nearest and linear stretching without antialiasing is supported");
  }
  if (mode == "linear" && !IsFloat(op.dtype(0))) return Unsupported("linear mode needs floats");
  GR_ASSIGN(const std::vector<AxisScale> scales, ReadScales(op));

  Emitter& emit = op.emit();
  ValueId x = mode == "linear" ? emit.Unrounded(op.in(0)) : op.in(0);
  for (const AxisScale& axis : scales) {
    Dims lower;
    Dims upper;
    std::vector<float> weights;
    for (std::int64_t i = 0; i < axis.to; ++i) {
      GR_ASSIGN(float position, SourcePosition(coordinates, axis, i));
      if (mode == "nearest") {
        const char* const old_rounding = axis.scale < 1 ? "ceil" : "floor";
        GR_ASSIGN(position, Nearest(old ? old_rounding : rounding, position));
      }
      position = std::clamp(position, 0.0F, static_cast<float>(axis.from - 1));
      lower.push_back(static_cast<std::int64_t>(position));
      upper.push_back(std::min(lower.back() + 1, axis.from - 1));
      weights.push_back(position - std::floor(position));
    }
    const auto gather = [&, source = x](const Dims& indices) {
      return op.Op("Gather", {source, emit.Constant(Tensor::From({axis.to}, indices))},
                   {{"axis", axis.axis}});
    };
    x = gather(lower);
    if (mode == "nearest") continue;
    const Dims shape = Concatenated({axis.to}, Dims(op.dims(0).size() - axis.axis - 1, 1));
    const ValueId weight = emit.Cast(emit.Constant(Tensor::From(shape, weights)), emit.dtype(x));
    const ValueId rest = op.Op("Sub", {emit.Scalar(1, emit.dtype(x)), weight});
    x = op.Op("Add", {op.Op("Mul", {x, rest}), op.Op("Mul", {gather(upper), weight})});
  }
  return op.Return(emit.Cast(x, op.dtype(0)));
}

}  // namespace

std::vector<OpDef> ResizeOps() { return {{"Resize", 1, 4, Resize, 1}}; }

}  // namespace greenroom
