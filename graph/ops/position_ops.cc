// Ops that mark or move elements by comparing their positions.

#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

Status EyeLike(OpContext& op) {
  const Shape dims = op.dims(0);
  GR_REQUIRE(dims.size() == 2, "{} is not a matrix", ToString(dims));
  GR_ASSIGN(const DType dtype, TypeAttribute(op, "dtype", op.dtype(0)));
  const ValueId marked =
      op.Op("Sub", {PositionsAlong(op, dims[1]), IntegerScalar(op, op.Int("k", 0))});
  return op.Return(
      op.emit().Cast(op.Op("Equal", {marked, PositionsAlong(op, dims[0], 0, 2)}), dtype));
}

Status OneHot(OpContext& op) {
  Emitter& emit = op.emit();
  Shape dims = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", -1), dims.size() + 1));
  GR_ASSIGN(const Dim depth, StaticSize(op, 1, "depth", 0));
  GR_REQUIRE(op.dims(2) == Dims{2}, "values is {}, not an off and an on value",
             op.type(2).ToString());
  dims.insert(dims.begin() + axis, 1);
  const ValueId given = emit.Reshape(emit.Cast(op.in(0), DType::kInt64), dims);
  const ValueId indices = op.Op("Where", {op.Op("Less", {given, IntegerScalar(op, 0)}),
                                          op.Op("Add", {given, IntegerScalar(op, depth)}), given});
  const ValueId hot = op.Op("Equal", {indices, PositionsAlong(op, depth, axis, dims.size())});
  return op.Return(
      op.Op("Where", {hot, emit.Slice(op.in(2), 0, 1, 1), emit.Slice(op.in(2), 0, 0, 1)}));
}

Status Hardmax(OpContext& op) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  Shape dims = op.dims(0);
  const bool flattens = op.opset() < 13;
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", flattens ? 1 : -1), dims.size()));
  if (ElementCount(DimsBetween(dims, axis)) == 0) return op.Return(op.in(0));
  if (flattens)
    dims = Concatenated(DimsBetween(dims, 0, axis), {ElementCount(DimsBetween(dims, axis))});
  const ValueId best = op.Op("ArgMax", {emit.Reshape(op.in(0), dims)}, {{"axis", axis}});
  const ValueId hot = op.Op("Equal", {best, PositionsAlong(op, dims[axis], axis, dims.size())});
  return op.Return(emit.Reshape(emit.Cast(hot, op.dtype(0)), op.dims(0)));
}

// Input `i`, an integer for each of `batch` items, shaped to broadcast along the first of `rank`
// axes.
Result<ValueId> PerItem(OpContext& op, size_t i, Dim batch, size_t rank) {
  GR_REQUIRE(IsInteger(op.dtype(i)) && op.dims(i) == Shape{batch},
             "input {} is {}, and must be an integer for each of {} items", i,
             op.type(i).ToString(), batch);
  Emitter& emit = op.emit();
  return emit.Reshape(emit.Cast(op.in(i), DType::kInt64),
                      Concatenated({batch}, Shape(rank - 1, 1)));
}

// `indices` for an axis of `size`, but out of range where `given` is negative, so that the kernel
// which reads them fails instead of counting from the end.
ValueId RefusingNegative(OpContext& op, ValueId given, ValueId indices, Dim size) {
  return op.Op("Where", {op.Op("Less", {given, IntegerScalar(op, 0)}), IntegerScalar(op, -size - 1),
                         indices});
}

Status ReverseSequence(OpContext& op) {
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  const std::int64_t batch_axis = op.Int("batch_axis", 1);
  const std::int64_t time_axis = op.Int("time_axis", 0);
  GR_REQUIRE(
      dims.size() >= 2 && (batch_axis == 0 || batch_axis == 1) && time_axis == 1 - batch_axis,
      "batch_axis {} and time_axis {} are not the first two axes of {}", batch_axis, time_axis,
      ToString(dims));
  GR_ASSIGN(const ValueId lengths, PerItem(op, 1, dims[batch_axis], 3));
  const ValueId time = PositionsAlong(op, dims[time_axis], 1, 3);
  const ValueId mirrored = op.Op("Sub", {op.Op("Sub", {lengths, IntegerScalar(op, 1)}), time});
  const ValueId source = op.Op("Where", {op.Op("Less", {time, lengths}), mirrored, time});
  Dims order = AllAxes(dims.size());
  order[0] = batch_axis;
  order[1] = time_axis;
  const ValueId reversed = op.Op(
      "GatherND",
      {emit.Transpose(op.in(0), order), RefusingNegative(op, lengths, source, dims[time_axis])},
      {{"batch_dims", 1}});
  return op.Return(emit.Transpose(reversed, order));
}

Status TensorScatter(OpContext& op) {
  Emitter& emit = op.emit();
  const Shape cache = op.dims(0);
  const Shape update = op.dims(1);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", -2), cache.size()));
  GR_REQUIRE(axis > 0, "axis 0 is the batch");
  const std::string mode = op.String("mode", "linear");
  GR_REQUIRE(mode == "linear" || mode == "circular", "mode is {}", Quoted(mode));
  GR_REQUIRE(update.size() == cache.size() && update[axis] <= cache[axis] &&
                 DimsBetween(update, 0, axis) == DimsBetween(cache, 0, axis) &&
                 DimsBetween(update, axis + 1) == DimsBetween(cache, axis + 1),
             "an update of {} does not fit a cache of {} along axis {}", ToString(update),
             ToString(cache), axis);

  const Shape places = Concatenated(DimsBetween(update, 0, axis + 1), {1});
  std::vector<ValueId> coordinates(places.size() - 1);
  for (size_t i = 0; i < coordinates.size(); ++i)
    coordinates[i] = PositionsAlong(op, places[i], i, places.size());
  if (op.has(2)) {
    GR_ASSIGN(const ValueId starts, PerItem(op, 2, cache[0], places.size()));
    const ValueId moved = op.Op("Add", {coordinates.back(), starts});
    coordinates.back() = mode == "circular" ? op.Op("Mod", {moved, IntegerScalar(op, cache[axis])})
                                            : RefusingNegative(op, starts, moved, cache[axis]);
  }
  for (ValueId& coordinate : coordinates) coordinate = emit.Expand(coordinate, places);
  const ValueId indices = op.Op("Concat", coordinates, {{"axis", -1}});
  return op.Return(op.Op("ScatterND", {op.in(0), indices, op.in(1)}));
}

}  // namespace

std::vector<OpDef> PositionOps() {
  return {
      {.name = "EyeLike", .lower = EyeLike, .reads_only_shapes = true},
      {.name = "OneHot",
       .required_inputs = 3,
       .max_inputs = 3,
       .lower = OneHot,
       .first_static_input = 1,
       .end_static_input = 2},
      {"Hardmax", 1, 1, Hardmax},
      {"ReverseSequence", 2, 2, ReverseSequence},
      {"TensorScatter", 2, 3, TensorScatter},
  };
}

}  // namespace greenroom
