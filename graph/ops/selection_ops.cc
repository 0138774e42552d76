// Ops that select elements by their values, so that the data decides the size of the result. Each
// is a `measure`, which counts, and a `lower`, to which the count is a size.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/image_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

// The count that `measure` found, which is input `i`.
Result<Dim> MeasuredCount(const OpContext& op, size_t i, Dim most) {
  GR_ASSIGN(const Shape count, op.StaticSizes(i));
  GR_REQUIRE(count.size() == 1 && count[0] >= 0 && count[0] <= most,
             "it selected {} of {} elements", ToString(count), most);
  return count[0];
}

ValueId CountTrue(OpContext& op, ValueId mask) {
  if (ElementCount(op.emit().dims(mask)) == 0) return IntegerScalar(op, 0);
  return op.emit().Kernel(kernel_op::kCountTrue, {mask}, {}, {DType::kInt64, {}});
}

Status MeasureNonZero(OpContext& op) {
  return op.Return(CountTrue(op, op.emit().Cast(op.in(0), DType::kBool)));
}

Status NonZero(OpContext& op) {
  GR_ASSIGN(const Dim count, MeasuredCount(op, 1, ElementCount(op.dims(0))));
  Emitter& emit = op.emit();
  return op.Return(emit.Kernel(kernel_op::kNonZero, {emit.Cast(op.in(0), DType::kBool)}, {},
                               {DType::kInt64, {std::ssize(op.dims(0)), count}}));
}

// Input 0 and the axis to select along. Without the attribute, the input is flattened.
struct Slices {
  ValueId data;
  std::int64_t axis = 0;
  Dim count;
};

Result<Slices> ReadSlices(OpContext& op) {
  const Shape dims = op.dims(0);
  if (const std::optional<std::int64_t> asked = op.Find<std::int64_t>("axis")) {
    GR_ASSIGN(const std::int64_t axis, NormalizeAxis(*asked, dims.size()));
    return Slices{op.in(0), axis, dims[axis]};
  }
  return Slices{op.emit().Reshape(op.in(0), {ElementCount(dims)}), 0, ElementCount(dims)};
}

// Compress's condition may be shorter or longer than the axis.
ValueId Condition(OpContext& op, const Slices& slices) {
  return op.emit().Slice(op.in(1), 0, 0, Min(op.dims(1)[0], slices.count));
}

Status MeasureCompress(OpContext& op) {
  GR_REQUIRE(op.dtype(1) == DType::kBool && op.dims(1).size() == 1,
             "the condition is {}, not a vector of bool", op.type(1).ToString());
  GR_ASSIGN(const Slices slices, ReadSlices(op));
  return op.Return(CountTrue(op, Condition(op, slices)));
}

Status Compress(OpContext& op) {
  GR_ASSIGN(const Slices slices, ReadSlices(op));
  GR_ASSIGN(const Dim count, MeasuredCount(op, 2, slices.count));
  Emitter& emit = op.emit();
  const ValueId kept =
      emit.Kernel(kernel_op::kNonZero, {Condition(op, slices)}, {}, {DType::kInt64, {1, count}});
  return op.Return(
      op.Op("Gather", {slices.data, emit.Reshape(kept, {count})}, {{"axis", slices.axis}}));
}

// Also gives the inverse indices, from which the other outputs follow.
Status MeasureUnique(OpContext& op) {
  GR_ASSIGN(const Slices slices, ReadSlices(op));
  const auto sorted = static_cast<std::int64_t>(op.Int("sorted", 1) != 0);
  Emitter& emit = op.emit();
  const SymbolicType inverse{DType::kInt64, {slices.count}};
  const Dim elements = ElementCount(op.dims(0));
  if (elements == 0) {
    return op.Return({IntegerScalar(op, Min(slices.count, 1)), emit.Fill(0, inverse)});
  }
  GR_TRY(emit.status());
  Dims order = AllAxes(emit.dims(slices.data).size());
  std::rotate(order.begin(), order.begin() + slices.axis, order.begin() + slices.axis + 1);
  const ValueId rows =
      emit.Reshape(emit.Transpose(slices.data, order), {slices.count, elements / slices.count});
  return op.Return(emit.Kernels(kernel_op::kNumberRows,
                                {emit.Cast(rows, ComputeTypeFor(op.dtype(0)))},
                                {{"sorted", sorted}}, {{DType::kInt64, {}}, inverse}));
}

Status Unique(OpContext& op) {
  GR_ASSIGN(const Slices slices, ReadSlices(op));
  GR_ASSIGN(const Dim count, MeasuredCount(op, 1, slices.count));
  Emitter& emit = op.emit();
  const ValueId inverse = op.in(2);
  const auto tally = [&](Dim initial, ValueId values, const std::string& reduction) {
    return op.Op("ScatterElements",
                 {emit.Expand(IntegerScalar(op, initial), {count}), inverse, values},
                 {{"reduction", reduction}});
  };
  const ValueId positions = PositionsAlong(op, slices.count);
  const ValueId first = tally(slices.count, positions, "min");
  return op.Return({op.Op("Gather", {slices.data, first}, {{"axis", slices.axis}}), first, inverse,
                    tally(0, emit.Fill(1, op.type(2)), "add")});
}

// Input `i` as a scalar of `dtype`. An empty one counts as left out.
Result<ValueId> OptionalScalar(OpContext& op, size_t i, DType dtype) {
  if (!op.has(i) || ElementCount(op.dims(i)) == 0) return ValueId();
  GR_REQUIRE(ElementCount(op.dims(i)) == 1 && IsFloat(op.dtype(i)) == IsFloat(dtype),
             "input {} is {}, not one {}", i, op.type(i).ToString(), NameOf(dtype));
  return op.emit().Cast(op.emit().Reshape(op.in(i), {}), dtype);
}

// Also gives the positions of the kept boxes among the scores.
Status MeasureSuppression(OpContext& op) {
  const Shape scores = op.dims(1);
  GR_REQUIRE(IsFloat(op.dtype(0)) && IsFloat(op.dtype(1)) && scores.size() == 3 &&
                 op.dims(0) == (Shape{scores[0], scores[2], 4}),
             "boxes of {} do not fit scores of {}", op.type(0).ToString(), op.type(1).ToString());
  const std::int64_t centres = op.Int("center_point_box", 0);
  GR_REQUIRE(centres == 0 || centres == 1, "center_point_box is {}", centres);
  GR_ASSIGN(const ValueId limit, OptionalScalar(op, 2, DType::kInt64));
  GR_ASSIGN(const ValueId overlap, OptionalScalar(op, 3, DType::kFloat32));
  GR_ASSIGN(const ValueId least_score, OptionalScalar(op, 4, DType::kFloat32));

  Emitter& emit = op.emit();
  Dim most = limit.valid() ? scores[2] : Dim(0);
  if (const Tensor* const known = emit.constant(limit)) {
    most = Clamp(known->ToIntegers()[0], 0, most);
  }
  const Dim kept = scores[0] * scores[1] * most;
  if (kept == 0) return op.Return({IntegerScalar(op, 0), emit.Fill(0, {DType::kInt64, {0}})});
  return op.Return(emit.Kernels(kernel_op::kNonMaxSuppression,
                                {emit.Cast(op.in(0), DType::kFloat32),
                                 emit.Cast(op.in(1), DType::kFloat32), limit, overlap, least_score},
                                {{"center_point_box", centres}},
                                {{DType::kInt64, {}}, {DType::kInt64, {kept}}}));
}

Status NonMaxSuppression(OpContext& op) {
  const Shape scores = op.dims(1);
  GR_ASSIGN(const Dim count, MeasuredCount(op, 5, ElementCount(op.dims(6))));
  Emitter& emit = op.emit();
  const ValueId positions = emit.Reshape(emit.Slice(op.in(6), 0, 0, count), {count, 1});
  const ValueId strides = IntegerList(op, SymbolicLayout::Dense(scores).strides);
  return op.Return(op.Op("Mod", {op.Op("Div", {positions, strides}), IntegerList(op, scores)}));
}

}  // namespace

std::vector<OpDef> SelectionOps() {
  return {
      {.name = "NonZero", .lower = NonZero, .measure = MeasureNonZero, .measures = 1},
      {.name = "Compress",
       .required_inputs = 2,
       .max_inputs = 2,
       .lower = Compress,
       .measure = MeasureCompress,
       .measures = 1},
      {.name = "Unique", .lower = Unique, .measure = MeasureUnique, .measures = 2},
      {.name = "NonMaxSuppression",
       .required_inputs = 2,
       .max_inputs = 5,
       .lower = NonMaxSuppression,
       .measure = MeasureSuppression,
       .measures = 2},
  };
}

}  // namespace greenroom
