// Softmax and the normalisation layers, for inference.

#include "graph/kernel_ops.h"
#include "graph/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

// `dims` with the axes from `axis` on merged into one.
Dims MergedFrom(const Dims& dims, size_t axis) {
  return Concatenated(DimsBetween(dims, 0, axis), {ElementCount(DimsBetween(dims, axis))});
}

Status Softmax(OpContext& op, bool log) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  const Dims dims = op.dims(0);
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
std::vector<ValueId> Statistics(OpContext& op, size_t axis) {
  Emitter& emit = op.emit();
  const Attributes axes = {{"axes", DimsBetween(AllAxes(op.dims(0).size()), axis)}};
  const ValueId x = emit.Cast(op.in(0), DType::kFloat32);
  const ValueId mean = op.Op("ReduceMean", {x}, axes);
  const ValueId centered = op.Op("Sub", {x, mean});
  const ValueId variance = op.Op("ReduceMean", {op.Op("Mul", {centered, centered})}, axes);
  const ValueId epsilon = emit.Scalar(op.Float("epsilon", 1e-5F), DType::kFloat32);
  return {mean, op.Op("Reciprocal", {op.Op("Sqrt", {op.Op("Add", {variance, epsilon})})})};
}

Status LayerNormalization(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType());
  if (op.Int("stash_type", 1) != 1) return Unsupported("only stash_type 1 is supported");
  Emitter& emit = op.emit();
  const Dims dims = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", -1), dims.size()));
  const Dims row = DimsBetween(dims, axis);
  const ValueId bias = op.has(2) ? op.in(2) : emit.Fill(0, op.type(1));
  for (const Dims& shape : {op.dims(1), emit.dims(bias)}) {
    GR_REQUIRE(BroadcastDims(dims, shape) == dims, "a scale or bias of {} does not fit {}",
               ToString(shape), ToString(dims));
  }
  std::vector<ValueId> outputs;
  if (op.dims(1) == row && emit.dims(bias) == row) {
    const Dims flat = {ElementCount(row)};
    outputs.push_back(Normalize(op, axis, emit.Reshape(op.in(1), flat), emit.Reshape(bias, flat)));
  } else {
    outputs.push_back(op.Op("Add", {op.Op("Mul", {Normalize(op, axis), op.in(1)}), bias}));
  }
  if (op.output_count() > 1) {
    for (const ValueId value : Statistics(op, axis)) outputs.push_back(value);
  }
  return op.Return(outputs);
}

// Checks that every input after the first has one value for each channel.
Status RequireChannelVectors(const OpContext& op) {
  GR_TRY(op.RequireFloat());
  const Dims dims = op.dims(0);
  GR_REQUIRE(dims.size() >= 2, "the input {} has no channel axis", ToString(dims));
  for (size_t i = 1; i < op.inputs().size(); ++i) {
    GR_REQUIRE(op.dims(i) == Dims{dims[1]} && IsFloat(op.dtype(i)),
               "input {} is {} for {} channels", i, op.type(i).ToString(), dims[1]);
  }
  return {};
}

// x * scale + shift along the channel axis.
Status ReturnScaled(OpContext& op, ValueId x, ValueId scale, ValueId shift) {
  Emitter& emit = op.emit();
  const Dims shape = Concatenated({op.dims(0)[1]}, Dims(op.dims(0).size() - 2, 1));
  const auto spread = [&](ValueId vector) {
    return emit.Reshape(emit.Cast(vector, ComputeTypeFor(op.dtype(0))), shape);
  };
  const ValueId scaled = op.Op("Mul", {emit.Unrounded(x), spread(scale)});
  return op.Return(emit.Cast(op.Op("Add", {scaled, spread(shift)}), op.dtype(0)));
}

Status BatchNormalization(OpContext& op) {
  op.Ignore("momentum");
  if (op.Int("training_mode", 0) != 0 || op.Int("spatial", 1) != 1) {
    return Unsupported("only spatial inference is supported");
  }
  GR_TRY(RequireChannelVectors(op));
  Emitter& emit = op.emit();
  const DType wide = ComputeTypeFor(op.dtype(0));
  const auto in = [&](size_t i) { return emit.Cast(op.in(i), wide); };
  const ValueId variance = op.Op("Add", {in(4), emit.Scalar(op.Float("epsilon", 1e-5F), wide)});
  const ValueId scale = op.Op("Div", {in(1), op.Op("Sqrt", {variance})});
  return ReturnScaled(op, op.in(0), scale, op.Op("Sub", {in(2), op.Op("Mul", {in(3), scale})}));
}

Status InstanceNormalization(OpContext& op) {
  GR_TRY(RequireChannelVectors(op));
  return ReturnScaled(op, Normalize(op, 2), op.in(1), op.in(2));
}

}  // namespace

std::vector<OpDef> NormalizationOps() {
  return {
      {"Softmax", 1, 1, [](OpContext& op) { return Softmax(op, /*log=*/false); }},
      {"LogSoftmax", 1, 1, [](OpContext& op) { return Softmax(op, /*log=*/true); }},
      {"LayerNormalization", 2, 3, LayerNormalization},
      {"BatchNormalization", 5, 5, BatchNormalization},
      {"InstanceNormalization", 3, 3, InstanceNormalization},
  };
}

}  // namespace greenroom
