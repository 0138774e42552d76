// Softmax and the normalisation layers.

#include <cmath>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

// `dims` with the axes from `axis` on merged into one.
Shape MergedFrom(const Shape& dims, size_t axis) {
  return Concatenated(DimsBetween(dims, 0, axis), {ElementCount(DimsBetween(dims, axis))});
}

Status Softmax(OpContext& op, bool log) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  const bool flattens = op.opset() < 13;
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", flattens ? 1 : -1), dims.size()));
  const ValueId x = flattens ? emit.Reshape(op.in(0), MergedFrom(dims, axis)) : op.in(0);
  const Attributes attributes = {{"axis", axis}, {"log", static_cast<std::int64_t>(log)}};
  return op.Return(
      emit.Reshape(emit.Kernel(kernel_op::kSoftmax, {x}, attributes, emit.type(x)), dims));
}

// Normalises input 0 over the axes from `axis` on.
ValueId Normalize(OpContext& op, size_t axis, ValueId scale = {}, ValueId bias = {}) {
  Emitter& emit = op.emit();
  const ValueId rows = emit.Reshape(op.in(0), MergedFrom(op.dims(0), axis));
  const ValueId normalized =
      emit.Kernel(kernel_op::kLayerNorm, {rows, scale, bias},
                  {{"epsilon", op.Float("epsilon", 1e-5F)}}, emit.type(rows));
  return emit.Reshape(normalized, op.dims(0));
}

// LayerNormalization's optional outputs: the mean and the reciprocal of the standard deviation.
std::vector<ValueId> Statistics(OpContext& op, size_t axis, DType stash) {
  Emitter& emit = op.emit();
  const Attributes axes = {{"axes", DimsBetween(AllAxes(op.dims(0).size()), axis)}};
  const ValueId x = emit.Cast(op.in(0), ComputeTypeFor(stash));
  const ValueId mean = op.Op("ReduceMean", {x}, axes);
  const ValueId centered = op.Op("Sub", {x, mean});
  const ValueId variance = op.Op("ReduceMean", {op.Op("Mul", {centered, centered})}, axes);
  const ValueId epsilon = emit.Scalar(op.Float("epsilon", 1e-5F), emit.dtype(x));
  const ValueId deviation = op.Op("Sqrt", {op.Op("Add", {variance, epsilon})});
  return {emit.Cast(mean, stash), emit.Cast(op.Op("Reciprocal", {deviation}), stash)};
}

Status LayerNormalization(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType());
  GR_ASSIGN(const DType stash, TypeAttribute(op, "stash_type", DType::kFloat32));
  GR_REQUIRE(IsFloat(stash), "stash_type is {}", NameOf(stash));
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", -1), dims.size()));
  const Shape row = DimsBetween(dims, axis);
  const ValueId bias = op.has(2) ? op.in(2) : emit.Fill(0, op.type(1));
  for (const Shape& shape : {op.dims(1), emit.dims(bias)}) {
    GR_REQUIRE(BroadcastDims(dims, shape) == dims, "a scale or bias of {} does not fit {}",
               ToString(shape), ToString(dims));
  }
  std::vector<ValueId> outputs;
  if (op.dims(1) == row && emit.dims(bias) == row) {
    const Shape flat = {ElementCount(row)};
    outputs.push_back(Normalize(op, axis, emit.Reshape(op.in(1), flat), emit.Reshape(bias, flat)));
  } else {
    outputs.push_back(op.Op("Add", {op.Op("Mul", {Normalize(op, axis), op.in(1)}), bias}));
  }
  if (op.output_count() > 1) {
    for (const ValueId value : Statistics(op, axis, stash)) outputs.push_back(value);
  }
  return op.Return(outputs);
}

// Checks that every input after the first has the shape `channels`.
Status RequireForEachChannel(const OpContext& op, const Shape& channels) {
  GR_TRY(op.RequireFloat());
  for (size_t i = 1; i < op.inputs().size(); ++i) {
    GR_REQUIRE(op.dims(i) == channels && IsFloat(op.dtype(i)), "input {} is {} for {} channels", i,
               op.type(i).ToString(), ElementCount(channels));
  }
  return {};
}

// x * scale + shift along axis 1, in the type of input 0.
ValueId Scaled(OpContext& op, ValueId x, ValueId scale, ValueId shift) {
  Emitter& emit = op.emit();
  if (!emit.status().ok()) return {};
  const Shape dims = emit.dims(x);
  const Shape shape = Concatenated({dims[1]}, Shape(dims.size() - 2, 1));
  const auto spread = [&](ValueId vector) {
    return emit.Reshape(emit.Cast(vector, ComputeTypeFor(op.dtype(0))), shape);
  };
  const ValueId scaled = op.Op("Mul", {emit.Unrounded(x), spread(scale)});
  return emit.Cast(op.Op("Add", {scaled, spread(shift)}), op.dtype(0));
}

// BatchNormalization's input `i`, as a vector in the type that it computes in.
ValueId ChannelVector(OpContext& op, size_t i) {
  Emitter& emit = op.emit();
  return emit.Reshape(emit.Cast(op.in(i), ComputeTypeFor(op.dtype(0))), {ElementCount(op.dims(i))});
}

// Gives y, the running mean and variance, and for opsets before 14 the batch's mean and reciprocal
// deviation.
Status NormalizeByBatch(OpContext& op, ValueId x, float epsilon, double momentum) {
  Emitter& emit = op.emit();
  const std::shared_ptr<const OpDef> def = FindOp(OwnOpName(kernel_op::kBatchNormTraining));
  GR_ASSIGN(const std::vector<ValueId> batch,
            op.Call({.def = def.get(),
                     .inputs = {x, ChannelVector(op, 1), ChannelVector(op, 2)},
                     .attributes = {{"epsilon", epsilon}},
                     .output_count = 4}));
  const auto like = [&](size_t i, ValueId vector) {
    return emit.Reshape(emit.Cast(vector, op.dtype(i)), op.dims(i));
  };
  const auto running = [&](size_t i, ValueId now) {
    const DType wide = emit.dtype(now);
    const ValueId kept = op.Op("Mul", {ChannelVector(op, i), emit.Scalar(momentum, wide)});
    return like(i, op.Op("Add", {kept, op.Op("Mul", {now, emit.Scalar(1 - momentum, wide)})}));
  };
  return op.Return({emit.Reshape(batch[0], op.dims(0)), running(3, batch[1]), running(4, batch[3]),
                    like(3, batch[1]), like(4, batch[2])});
}

Status BatchNormalization(OpContext& op) {
  Emitter& emit = op.emit();
  Shape dims = op.dims(0);
  GR_REQUIRE(!dims.empty(), "the input is a scalar");
  if (dims.size() == 1) dims.push_back(1);
  const bool spatial = op.Int("spatial", 1) != 0;
  GR_TRY(RequireForEachChannel(op, DimsBetween(dims, 1, spatial ? 2 : kMaxRank)));
  const ValueId x = emit.Reshape(op.in(0), spatial ? dims : MergedFrom(dims, 1));
  const float epsilon = op.Float("epsilon", 1e-5F);
  const float momentum = op.Float("momentum", 0.9F);
  if (op.Int("training_mode", 0) != 0 || (op.opset() < 14 && op.output_count() > 1))
    return NormalizeByBatch(op, x, epsilon, momentum);

  const auto in = [&](size_t i) { return ChannelVector(op, i); };
  const ValueId variance = op.Op("Add", {in(4), emit.Scalar(epsilon, ComputeTypeFor(op.dtype(0)))});
  const ValueId scale = op.Op("Div", {in(1), op.Op("Sqrt", {variance})});
  const ValueId shift = op.Op("Sub", {in(2), op.Op("Mul", {in(3), scale})});
  return op.Return(emit.Reshape(Scaled(op, x, scale, shift), op.dims(0)));
}

Status InstanceNormalization(OpContext& op) {
  const Shape dims = op.dims(0);
  GR_REQUIRE(dims.size() >= 2, "the input {} has no channel axis", ToString(dims));
  GR_TRY(RequireForEachChannel(op, {dims[1]}));
  return op.Return(Scaled(op, Normalize(op, 2), op.in(1), op.in(2)));
}

// ONNX's function bodies for the next two subtract the squared mean from the mean square, which
// loses a small variance beside a large mean.
Status GroupNormalization(OpContext& op) {
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  const std::int64_t groups = op.Int("num_groups", 0);
  GR_REQUIRE(dims.size() >= 2 && groups > 0 && dims[1] % groups == 0,
             "the channels of {} do not make {} groups", ToString(dims), groups);
  // Before opset 21 there is a scale for each group, though some exporters wrote one a channel.
  const bool by_group = op.opset() < 21 && op.dims(1) == Dims{groups};
  GR_TRY(RequireForEachChannel(op, {by_group ? Dim(groups) : dims[1]}));
  op.Ignore("stash_type");  // The statistics have at least float32's precision.
  const ValueId rows = emit.Reshape(emit.Unrounded(op.in(0)),
                                    {dims[0], groups, ElementCount(DimsBetween(dims, 1)) / groups});
  const ValueId normalized =
      emit.Kernel(kernel_op::kLayerNorm, {rows, {}, {}}, {{"epsilon", op.Float("epsilon", 1e-5F)}},
                  emit.type(rows));
  const ValueId x = by_group ? normalized : emit.Reshape(normalized, dims);
  return op.Return(emit.Reshape(Scaled(op, x, op.in(1), op.in(2)), dims));
}

Status MeanVarianceNormalization(OpContext& op) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  const Attributes axes = {{"axes", op.Ints("axes", {0, 2, 3})}};
  const ValueId x = emit.Unrounded(op.in(0));
  const ValueId centered = op.Op("Sub", {x, op.Op("ReduceMean", {x}, axes)});
  const ValueId variance = op.Op("ReduceMean", {op.Op("Mul", {centered, centered})}, axes);
  const ValueId deviation =
      op.Op("Add", {op.Op("Sqrt", {variance}), emit.Scalar(1e-9, emit.dtype(x))});
  return op.Return(emit.Cast(op.Op("Div", {centered, deviation}), op.dtype(0)));
}

Status LpNormalization(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const std::int64_t p = op.Int("p", 2);
  GR_REQUIRE(p == 1 || p == 2, "p is {}, and must be 1 or 2", p);
  Emitter& emit = op.emit();
  const ValueId x = emit.Unrounded(op.in(0));
  const ValueId norm =
      op.Op(p == 1 ? "ReduceL1" : "ReduceL2", {x}, {{"axes", Dims{op.Int("axis", -1)}}});
  const auto number = [&](double value) { return emit.Scalar(value, emit.dtype(x)); };
  // A vector of zeros stays so. Dividing it by zero would make its gradient NaN.
  const ValueId divisor =
      op.Op("Where", {op.Op("Equal", {norm, number(0)}), number(HUGE_VAL), norm});
  return op.Return(emit.Cast(op.Op("Div", {x, divisor}), op.dtype(0)));
}

}  // namespace

std::vector<OpDef> NormalizationOps() {
  return {
      {"Softmax", 1, 1, [](OpContext& op) { return Softmax(op, /*log=*/false); }},
      {"LogSoftmax", 1, 1, [](OpContext& op) { return Softmax(op, /*log=*/true); }},
      {"LayerNormalization", 2, 3, LayerNormalization},
      {"BatchNormalization", 5, 5, BatchNormalization},
      {"InstanceNormalization", 3, 3, InstanceNormalization},
      {"GroupNormalization", 3, 3, GroupNormalization},
      {"MeanVarianceNormalization", 1, 1, MeanVarianceNormalization},
      {"LpNormalization", 1, 1, LpNormalization},
  };
}

}  // namespace greenroom
