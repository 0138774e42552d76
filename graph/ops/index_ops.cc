// Ops that pick, join and pad elements.

#include <algorithm>
#include <utility>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

Status Concat(OpContext& op) {
  GR_TRY(op.RequireSameType());
  SymbolicType output = op.type(0);
  const std::optional<std::int64_t> asked = op.Find<std::int64_t>("axis");
  GR_REQUIRE(asked, "it needs an axis");
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(*asked, output.dims.size()));
  output.dims[axis] = 0;
  std::vector<ValueId> parts;
  for (size_t i = 0; i < op.inputs().size(); ++i) {
    Shape dims = op.dims(i);
    GR_REQUIRE(dims.size() == output.dims.size(), "input {} has rank {}, not {}", i, dims.size(),
               output.dims.size());
    if (!op.emit().IsEmpty({dims[axis]})) parts.push_back(op.in(i));
    dims[axis] = output.dims[axis] += dims[axis];
    GR_REQUIRE(dims == output.dims, "{} and {} cannot be joined along axis {}",
               ToString(op.dims(0)), ToString(op.dims(i)), axis);
    GR_TRY(output.Check());
  }
  if (parts.size() == 1) return op.Return(parts[0]);
  return op.Return(op.emit().Kernel(kernel_op::kConcat, parts, {{"axis", axis}}, output));
}

Status EmitGather(OpContext& op, std::string_view kernel, Attributes attributes, Shape output) {
  GR_REQUIRE(IsInteger(op.dtype(1)), "the indices are {}", NameOf(op.dtype(1)));
  Emitter& emit = op.emit();
  return op.Return(emit.Kernel(kernel, {op.in(0), emit.Cast(op.in(1), DType::kInt64)},
                               std::move(attributes), {op.dtype(0), std::move(output)}));
}

Status Gather(OpContext& op) {
  const Shape data = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", 0), data.size()));
  const Shape output = Concatenated(Concatenated(DimsBetween(data, 0, axis), op.dims(1)),
                                    DimsBetween(data, axis + 1));
  const Tensor* const known = op.emit().constant(op.in(1));
  if (known != nullptr && IsInteger(known->dtype()) && known->size() <= std::int64_t{kMaxNodes}) {
    const Dims indices = known->ToIntegers();
    for (const std::int64_t index : indices) {
      GR_REQUIRE(index >= -data[axis] && index < data[axis],
                 "index {} is out of range for an axis of size {}", index, data[axis]);
    }
    if (indices.size() == 1) {
      const Dim start = indices[0] < 0 ? indices[0] + data[axis] : Dim(indices[0]);
      return op.Return(op.emit().Reshape(op.emit().Slice(op.in(0), axis, start, 1), output));
    }
  }
  return EmitGather(op, kernel_op::kGather, {{"axis", axis}}, output);
}

Status GatherElements(OpContext& op) {
  const Shape data = op.dims(0);
  const Shape indices = op.dims(1);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", 0), data.size()));
  bool fits = indices.size() == data.size();
  for (std::int64_t i = 0; fits && i < std::ssize(data); ++i) {
    fits = i == axis || indices[i] <= data[i];
  }
  GR_REQUIRE(fits, "indices of {} do not fit data of {}", ToString(indices), ToString(data));
  return EmitGather(op, kernel_op::kGatherElements, {{"axis", axis}}, indices);
}

Status GatherNd(OpContext& op) {
  const Shape data = op.dims(0);
  const Shape indices = op.dims(1);
  const std::int64_t batch = op.Int("batch_dims", 0);
  GR_REQUIRE(batch >= 0 && batch < std::ssize(indices) && indices.back() >= 1 &&
                 batch + indices.back() <= std::ssize(data) &&
                 DimsBetween(data, 0, batch) == DimsBetween(indices, 0, batch),
             "indices of {} do not fit data of {} with {} batch dimensions", ToString(indices),
             ToString(data), batch);
  return EmitGather(op, kernel_op::kGatherNd, {{"batch_dims", batch}},
                    Concatenated(DimsBetween(indices, 0, indices.size() - 1),
                                 DimsBetween(data, batch + indices.back().Fix())));
}

// `x` with `before` and `after` elements of its own added to `axis`.
ValueId PadFromInside(OpContext& op, ValueId x, std::int64_t axis, Dim before, Dim after,
                      const std::string& mode) {
  const Dim size = op.emit().dims(x)[axis];
  const auto integer = [&](Dim value) { return IntegerScalar(op, value); };
  ValueId index = op.Op("Range", {integer(-before), integer(size + after), integer(1)});
  if (mode == "edge") {
    index = op.Op("Clip", {index, integer(0), integer(size - 1)});
  } else if (mode == "wrap") {
    index = op.Op("Mod", {index, integer(size)});
  } else {
    const ValueId period = integer(Max(2 * size - 2, 1));
    index = op.Op("Mod", {index, period});
    index = op.Op("Min", {index, op.Op("Sub", {period, index})});
  }
  return op.Op("Gather", {x, index}, {{"axis", axis}});
}

Status Pad(OpContext& op) {
  constexpr std::int64_t kMostPad = std::int64_t{1} << 46;
  Emitter& emit = op.emit();
  const size_t rank = op.dims(0).size();
  const std::string mode = op.String("mode", "constant");
  GR_REQUIRE(mode == "constant" || mode == "edge" || mode == "reflect" || mode == "wrap",
             "mode is {}", Quoted(mode));
  GR_ASSIGN(const std::optional<Shape> pads, op.SizesOrAttribute(1, "pads"));
  GR_ASSIGN(const std::optional<Dims> asked_axes, op.InputOrAttribute(3, "axes"));
  GR_ASSIGN(const Dims axes, NormalizeAxes(asked_axes.value_or(AllAxes(rank)), rank));
  GR_REQUIRE(pads && pads->size() == 2 * axes.size(), "it needs two pads for each axis");
  const bool has_value = op.has(2) && ElementCount(op.dims(2)) > 0;
  GR_REQUIRE(!has_value || ElementCount(op.dims(2)) == 1, "the constant value is not a scalar");
  const ValueId value =
      has_value ? emit.Reshape(op.in(2), {}) : emit.Scalar(op.Float("value", 0), op.dtype(0));

  ValueId x = op.in(0);
  for (size_t i = 0; i < axes.size() && emit.status().ok(); ++i) {
    const std::int64_t axis = axes[i];
    Shape dims = emit.dims(x);
    Dim sides[] = {(*pads)[i], (*pads)[i + axes.size()]};
    GR_REQUIRE(
        std::ranges::all_of(sides, [](Dim side) { return side > -kMostPad && side < kMostPad; }) &&
            sides[0] + sides[1] >= -dims[axis],
        "pads of {} and {} do not fit an axis of size {}", sides[0], sides[1], dims[axis]);
    Dim cut[2];
    for (size_t side = 0; side < 2; ++side) {
      cut[side] = Clamp(-sides[side], 0, dims[axis]);
      sides[side] += cut[side];
      // A cut of more than the whole axis goes on into the other side's padding.
      if (sides[side] < 0) sides[1 - side] += std::exchange(sides[side], 0);
    }
    x = emit.Slice(x, axis, cut[0], dims[axis] - cut[0] - cut[1]);
    if (KnownEqual(sides[0] + sides[1], 0) || !emit.status().ok()) continue;
    if (mode != "constant") {
      GR_REQUIRE(emit.dims(x)[axis] > 0, "an empty axis can be padded only with a constant");
      x = PadFromInside(op, x, axis, sides[0], sides[1], mode);
      continue;
    }
    const auto border = [&](Dim width) {
      dims[axis] = width;
      return emit.Expand(value, dims);
    };
    x = op.Op("Concat", {border(sides[0]), x, border(sides[1])}, {{"axis", axis}});
  }
  return op.Return(x);
}

Status Trilu(OpContext& op) {
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  GR_REQUIRE(dims.size() >= 2, "{} is not a matrix", ToString(dims));
  GR_REQUIRE(ElementCount(op.dims(1)) == 1, "k is not a scalar");
  const Dim rows = dims[dims.size() - 2];
  const ValueId k = op.has(1) ? emit.Reshape(op.in(1), {}) : emit.Scalar(0, DType::kInt64);
  const ValueId diagonal =
      op.Op("Sub", {PositionsAlong(op, dims.back()), PositionsAlong(op, rows, 0, 2)});
  const ValueId kept =
      op.Op(op.Int("upper", 1) != 0 ? "GreaterOrEqual" : "LessOrEqual", {diagonal, k});
  return op.Return(op.Op("Where", {kept, op.in(0), emit.Scalar(0, op.dtype(0))}));
}

}  // namespace

std::vector<OpDef> IndexOps() {
  return {
      {"Concat", 1, OpDef::kMany, Concat},
      {"Gather", 2, 2, Gather},
      {"GatherElements", 2, 2, GatherElements},
      {"GatherND", 2, 2, GatherNd},
      {.name = "Pad", .max_inputs = 4, .lower = Pad, .first_static_input = 1, .run_time_input = 2},
      {"Trilu", 1, 2, Trilu},
  };
}

}  // namespace greenroom
