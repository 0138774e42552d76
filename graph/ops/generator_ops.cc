// Ops whose result is known at compile time.

#include <algorithm>
#include <cmath>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/storage_types.h"
#include "graph/ops/families.h"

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
  GR_ASSIGN(const Dims dims, op.StaticInts(0));
  const Tensor value = op.Find<Tensor>("value").value_or(Tensor::Scalar(0));
  GR_REQUIRE(value.size() == 1, "value is {}, not one element", value.type().ToString());
  Emitter& emit = op.emit();
  return op.Return(emit.Expand(emit.Reshape(emit.Constant(value), {}), dims));
}

Status Shape(OpContext& op) {
  const Dims dims = op.dims(0);
  const std::int64_t rank = std::ssize(dims);
  const auto position = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return ReturnList(op,
                    DimsBetween(dims, position(op.Int("start", 0)), position(op.Int("end", rank))));
}

Status Size(OpContext& op) { return ReturnList(op, Dims{ElementCount(op.dims(0))}, true); }

Status Range(OpContext& op) {
  GR_TRY(op.RequireSameType());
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

  // 0, 1, 2, ... as a running sum, which is left for run time if it is too large to fold.
  Emitter& emit = op.emit();
  const auto count = static_cast<std::int64_t>(std::ceil(std::max(steps, 0.0L)));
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
      {.name = "Shape", .lower = Shape, .reads_only_shapes = true},
      {.name = "Size", .lower = Size, .reads_only_shapes = true},
  };
}

}  // namespace greenroom
