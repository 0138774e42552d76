// Ops whose result is known at compile time, or follows from sizes.

#include <algorithm>
#include <cmath>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/storage_types.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

template <class T>
Status ReturnList(OpContext& op, const std::vector<T>& values, bool scalar = false) {
  return op.Return(
      op.emit().Constant(Tensor::From(scalar ? Dims() : Dims{std::ssize(values)}, values)));
}

Status Constant(OpContext& op) {
  using Floats = std::vector<float>;
  if (auto value = op.Find<Tensor>("value")) {
    op.emit().NoteStoredConstant(DequantizedSize(value->type()));
    return op.Return(op.emit().Constant(*value));
  }
  if (auto value = op.Find<float>("value_float")) return ReturnList(op, Floats{*value}, true);
  if (auto value = op.Find<Floats>("value_floats")) return ReturnList(op, *value);
  if (auto value = op.Find<std::int64_t>("value_int")) return ReturnList(op, Dims{*value}, true);
  if (auto value = op.Find<Dims>("value_ints")) return ReturnList(op, *value);
  if (auto value = op.Find<Tensor>("value_strings")) return op.Return(op.emit().Constant(*value));
  if (auto value = op.Find<std::string>("value_string"))
    return op.Return(op.emit().Constant(Tensor::FromStrings({}, {*value})));
  return InvalidArgument("it has no value");
}

Status ConstantOfShape(OpContext& op) {
  GR_ASSIGN(const Shape dims, op.StaticSizes(0));
  const Tensor value = op.Find<Tensor>("value").value_or(Tensor::Scalar(0));
  GR_REQUIRE(value.size() == 1, "value is {}, not one element", value.type().ToString());
  Emitter& emit = op.emit();
  return op.Return(emit.Expand(emit.Reshape(emit.Constant(value), {}), dims));
}

Status ShapeOf(OpContext& op) {
  const Shape dims = op.dims(0);
  const std::int64_t rank = std::ssize(dims);
  const auto position = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return op.Return(IntegerList(
      op, DimsBetween(dims, position(op.Int("start", 0)), position(op.Int("end", rank)))));
}

Status Size(OpContext& op) { return op.Return(IntegerScalar(op, ElementCount(op.dims(0)))); }

// How many elements a Range has.
Result<Dim> RangeLength(OpContext& op) {
  const SizeFolder& sizes = op.emit().sizes();
  const std::optional<Dim> first = sizes.WholeNumber(op.in(0));
  const std::optional<Dim> end = sizes.WholeNumber(op.in(1));
  const std::optional<Dim> step = sizes.WholeNumber(op.in(2));
  if (first && end && step && !Shape{*first, *end, *step}.is_fixed() && *step != 0) {
    const Dim span = Max(*step > 0 ? *end - *first : *first - *end, 0);
    return (span - 1) / (*step > 0 ? *step : -*step) + 1;
  }
  std::array<long double, 3> scalars{};  // It holds any int64 exactly.
  for (size_t i = 0; i < scalars.size(); ++i) {
    GR_ASSIGN(const Tensor value, op.StaticInput(i));
    GR_REQUIRE(value.size() == 1, "input {} is {}, not a scalar", i, value.type().ToString());
    scalars[i] = IsFloat(value.dtype()) ? static_cast<long double>(value.ToDoubles()[0])
                                        : static_cast<long double>(value.ToIntegers()[0]);
  }
  const auto [start, limit, delta] = scalars;
  long double steps = (limit - start) / delta;
  if (IsFloat(op.dtype(0))) steps = static_cast<double>(limit - start) / static_cast<double>(delta);
  GR_REQUIRE(delta != 0 && steps <= 0x1p62L, "the range has no end");
  return Dim(static_cast<std::int64_t>(std::ceil(std::max(steps, 0.0L))));
}

Status Range(OpContext& op) {
  GR_TRY(op.RequireSameType());
  GR_ASSIGN(const Dim count, RangeLength(op));
  // 0, 1, 2, ... as a running sum, which is left for run time if it is too large to fold.
  Emitter& emit = op.emit();
  const ValueId ones = emit.Fill(1, {DType::kInt64, {count}});
  const ValueId index = op.Op("CumSum", {ones, emit.Scalar(0, DType::kInt64)}, {{"exclusive", 1}});
  const ValueId first = emit.Unrounded(emit.Reshape(op.in(0), {}));
  const ValueId step = emit.Unrounded(emit.Reshape(op.in(2), {}));
  const ValueId scaled = op.Op("Mul", {emit.Cast(index, emit.dtype(step)), step});
  return op.Return(emit.Cast(op.Op("Add", {first, scaled}), op.dtype(0)));
}

}  // namespace

std::vector<OpDef> GeneratorOps() {
  return {
      {"Constant", 0, 0, Constant},
      {"ConstantOfShape", 1, 1, ConstantOfShape, 0},
      {"Range", 3, 3, Range, 0},
      {.name = "Shape", .lower = ShapeOf, .reads_only_shapes = true},
      {.name = "Size", .lower = Size, .reads_only_shapes = true},
  };
}

}  // namespace greenroom
