#include "graph/ops/microsoft/parts.h"

#include <cmath>

namespace greenroom::microsoft {
namespace {

// A bias for [batch, heads, queries, keys], once each group of heads has become further queries.
ValueId Grouped(Emitter& emit, ValueId bias, const Shape& scores, Dim groups) {
  const Shape dims = emit.dims(bias);
  const Dim size = scores[1] / groups;
  if (!KnownEqual(dims[1], 1)) {
    return emit.Reshape(emit.Expand(bias, {dims[0], scores[1], scores[2], dims[3]}),
                        {dims[0], groups, size * scores[2], dims[3]});
  }
  if (KnownEqual(size, 1) || KnownEqual(dims[2], 1)) return bias;
  return emit.Reshape(emit.Expand(bias, {dims[0], size, scores[2], dims[3]}),
                      {dims[0], 1, size * scores[2], dims[3]});
}

}  // namespace

std::vector<ValueId> RmsNorm(OpContext& op, ValueId x, ValueId scale, size_t axis, float epsilon) {
  Emitter& emit = op.emit();
  const Attributes axes = {{"axes", DimsBetween(AllAxes(emit.dims(x).size()), axis)}};
  const ValueId mean = op.Op("ReduceMean", {op.Op("Mul", {x, x})}, axes);
  const ValueId root = op.Op("Sqrt", {op.Op("Add", {mean, emit.Scalar(epsilon, emit.dtype(x))})});
  const ValueId factor = op.Op("Reciprocal", {root});
  return {op.Op("Mul", {op.Op("Mul", {x, factor}), emit.Cast(scale, emit.dtype(x))}), factor};
}

ValueId IntegerMatMulToFloat(OpContext& op, ValueId a, ValueId b, ValueId a_scale, ValueId b_scale,
                             ValueId a_zero, ValueId b_zero) {
  Emitter& emit = op.emit();
  const ValueId scale = op.Op("Mul", {emit.Unrounded(a_scale), emit.Unrounded(b_scale)});
  const ValueId sums = op.Op("MatMulInteger", {a, b, a_zero, b_zero});
  return op.Op("Mul", {emit.Cast(sums, DType::kFloat32), scale});
}

Result<ValueId> SplitHeads(OpContext& op, ValueId x, std::int64_t heads) {
  Emitter& emit = op.emit();
  GR_TRY(emit.status());
  const Shape dims = emit.dims(x);
  GR_REQUIRE(dims.size() == 3 && heads > 0 && dims[2] % heads == 0,
             "{} does not split into {} heads", ToString(dims), heads);
  return emit.Transpose(emit.Reshape(x, {dims[0], dims[1], heads, dims[2] / heads}), {0, 2, 1, 3});
}

Result<ValueId> Attend(OpContext& op, ValueId q, ValueId k, ValueId v,
                       const AttentionOptions& options) {
  Emitter& emit = op.emit();
  GR_TRY(emit.status());
  const Shape queries = emit.dims(q);
  const Shape keys = emit.dims(k);
  const Shape values = emit.dims(v);
  GR_REQUIRE(keys.size() == 4 && values.size() == 4 && keys[0] == queries[0] &&
                 keys[3] == queries[3] && keys[1] > 0 && queries[1] % keys[1] == 0 &&
                 DimsBetween(values, 0, 3) == DimsBetween(keys, 0, 3),
             "as heads, Q is {}, K is {} and V is {}, which do not fit together", ToString(queries),
             ToString(keys), ToString(values));
  const Shape scores = {queries[0], queries[1], queries[2], keys[2]};
  const Shape bias = emit.dims(options.bias);
  GR_REQUIRE(!options.bias.valid() || (bias.size() == 4 && BroadcastDims(scores, bias) == scores),
             "a mask or bias of {} does not fit scores of {}", ToString(bias), ToString(scores));

  // The heads that share keys become further queries of one, so the keys are never repeated.
  const Dim rows = queries[1] / keys[1] * queries[2];
  const ValueId grouped = emit.Reshape(q, {queries[0], keys[1], rows, queries[3]});
  const double scale = options.scale != 0 ? options.scale : 1 / std::sqrt(queries[3].Fix());
  ValueId x = Times(op, op.Op("MatMul", {grouped, emit.Transpose(k, {0, 1, 3, 2})}), scale);
  if (options.softcap > 0)
    x = Times(op, op.Op("Tanh", {Times(op, x, 1 / double{options.softcap})}), options.softcap);
  if (options.bias.valid()) x = op.Op("Add", {x, Grouped(emit, options.bias, scores, keys[1])});
  if (options.sinks.valid()) {
    const ValueId sinks = emit.Expand(emit.Reshape(options.sinks, {1, scores[1], 1, 1}),
                                      {scores[0], scores[1], scores[2], 1});
    x = op.Op("Concat", {x, emit.Reshape(sinks, {scores[0], keys[1], rows, 1})}, {{"axis", 3}});
  }
  const ValueId y = op.Op("MatMul", {emit.Slice(op.Op("Softmax", {x}), 3, 0, keys[2]), v});
  const ValueId heads = emit.Reshape(y, {scores[0], scores[1], scores[2], values[3]});
  return emit.Reshape(emit.Transpose(heads, {0, 2, 1, 3}),
                      {scores[0], scores[2], scores[1] * values[3]});
}

}  // namespace greenroom::microsoft
