// ONNX's Attention, as its text has it since the errata of release 1.23. It lowers to the products
// and the softmax that FuseAttention finds.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

enum AttentionInput : std::uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths };

// Input `i` as [batch, heads, tokens, depth].
Result<ValueId> AsHeads(OpContext& op, AttentionInput i, std::string_view attribute) {
  const Shape dims = op.dims(i);
  const std::int64_t heads = op.Int(attribute, 0);
  if (dims.size() == 4) return op.in(i);
  GR_REQUIRE(heads > 0 && dims[2] % heads == 0, "{} is {}, and does not divide the last axis of {}",
             attribute, heads, ToString(dims));
  Emitter& emit = op.emit();
  return emit.Transpose(emit.Reshape(op.in(i), {dims[0], dims[1], heads, dims[2] / heads}),
                        {0, 2, 1, 3});
}

ValueId AfterPast(OpContext& op, AttentionInput past, ValueId present) {
  return op.has(past) ? op.Op("Concat", {op.in(past), present}, {{"axis", 2}}) : present;
}

// Each head of keys or values serves a run of the `heads` of the queries.
ValueId ForEachQueryHead(Emitter& emit, ValueId x, Dim heads) {
  const Shape dims = emit.dims(x);
  if (dims.size() != 4 || dims[1] == heads) return x;
  const ValueId apart = emit.Reshape(x, {dims[0], dims[1], 1, dims[2], dims[3]});
  return emit.Reshape(emit.Expand(apart, {dims[0], dims[1], heads / dims[1], dims[2], dims[3]}),
                      {dims[0], heads, dims[2], dims[3]});
}

// 0 where `visible` and minus infinity elsewhere.
ValueId AsBias(OpContext& op, ValueId visible) {
  Emitter& emit = op.emit();
  return op.Op("Where",
               {visible, emit.Scalar(0, op.dtype(0)), emit.Scalar(-HUGE_VAL, op.dtype(0))});
}

Result<ValueId> MaskBias(OpContext& op, const Shape& scores) {
  Emitter& emit = op.emit();
  Shape dims = op.dims(kMask);
  GR_REQUIRE(!dims.empty(), "the mask is a scalar");
  ValueId bias = op.dtype(kMask) == DType::kBool ? AsBias(op, op.in(kMask))
                                                 : emit.Cast(op.in(kMask), op.dtype(0));
  if (dims.back() < scores[3]) {
    Shape missing = dims;
    missing.back() = scores[3] - std::exchange(dims.back(), scores[3]);
    bias = op.Op("Concat", {bias, emit.Fill(-HUGE_VAL, {op.dtype(0), missing})}, {{"axis", -1}});
  }
  GR_REQUIRE(BroadcastDims(scores, dims) == scores, "a mask of {} does not fit scores of {}",
             ToString(op.dims(kMask)), ToString(scores));
  return bias;
}

// Which keys a query may see by their positions alone. It is invalid if that is all of them.
Result<ValueId> VisibleByPosition(OpContext& op, const Shape& scores) {
  const std::int64_t behind = op.Int("left_window_size", -1);
  std::int64_t ahead = op.Int("right_window_size", -1);
  GR_REQUIRE(behind >= -1 && ahead >= -1, "a window's size must be at least 0, or -1 for none");
  if (op.Int("is_causal", 0) != 0) ahead = 0;
  ValueId visible;
  const auto require = [&](ValueId condition) {
    visible = visible.valid() ? op.Op("And", {visible, condition}) : condition;
  };
  const ValueId keys = PositionsAlong(op, scores[3]);
  // How many keys come before the first query.
  ValueId offset = IntegerScalar(op, op.has(kPastKey) ? op.dims(kPastKey)[2] : Dim(0));
  if (op.has(kLengths)) {
    GR_REQUIRE(
        op.type(kLengths) == (SymbolicType{DType::kInt64, {scores[0]}}) && !op.has(kPastKey),
        "nonpad_kv_seqlen is {}; it must be an int64 for each of {} samples, with no past_key",
        op.type(kLengths).ToString(), scores[0]);
    const ValueId lengths = op.emit().Reshape(op.in(kLengths), {scores[0], 1, 1, 1});
    require(op.Op("Less", {keys, lengths}));
    offset = op.Op("Sub", {lengths, IntegerScalar(op, scores[2])});
  }
  const auto reach = [&](std::int64_t distance) {
    const Dim all = scores[2] + scores[3];
    const ValueId first = op.Op("Add", {offset, IntegerScalar(op, Clamp(distance, -all, all))});
    return op.Op("Add", {PositionsAlong(op, scores[2], 0, 2), first});
  };
  if (ahead >= 0) require(op.Op("LessOrEqual", {keys, reach(ahead)}));
  if (behind >= 0) require(op.Op("GreaterOrEqual", {keys, reach(-behind)}));
  return visible;
}

// What is added to the scores. It is invalid if that is nothing.
Result<ValueId> Bias(OpContext& op, const Shape& scores) {
  GR_ASSIGN(const ValueId visible, VisibleByPosition(op, scores));
  const ValueId by_position = visible.valid() ? AsBias(op, visible) : ValueId();
  if (!op.has(kMask)) return by_position;
  GR_ASSIGN(const ValueId mask, MaskBias(op, scores));
  return visible.valid() ? op.Op("Add", {mask, by_position}) : mask;
}

// Which queries see no key. It is invalid if there are known to be none.
ValueId BlindQueries(OpContext& op, ValueId bias) {
  if (!bias.valid()) return {};
  Emitter& emit = op.emit();
  const ValueId top = op.Op("ReduceMax", {bias}, {{"axes", Dims{-1}}});
  const ValueId blind = op.Op("Equal", {top, emit.Scalar(-HUGE_VAL, op.dtype(0))});
  const Tensor* const known = emit.constant(blind);
  return known != nullptr && std::ranges::count(known->ToIntegers(), 1) == 0 ? ValueId() : blind;
}

Status Attention(OpContext& op) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  const DType dtype = op.dtype(kQuery);
  const size_t rank = op.dims(kQuery).size();
  GR_REQUIRE(
      (rank == 3 || rank == 4) && op.dims(kKey).size() == rank && op.dims(kValue).size() == rank,
      "Q, K and V are {}, {} and {}, and must all have 3 axes or all 4", ToString(op.dims(kQuery)),
      ToString(op.dims(kKey)), ToString(op.dims(kValue)));
  GR_REQUIRE(op.has(kPastKey) == op.has(kPastValue), "it needs both past_key and past_value");
  GR_ASSIGN(const ValueId q, AsHeads(op, kQuery, "q_num_heads"));
  GR_ASSIGN(const ValueId new_keys, AsHeads(op, kKey, "kv_num_heads"));
  GR_ASSIGN(const ValueId new_values, AsHeads(op, kValue, "kv_num_heads"));
  const ValueId k = AfterPast(op, kPastKey, new_keys);
  const ValueId v = AfterPast(op, kPastValue, new_values);
  GR_TRY(emit.status());
  const Shape queries = emit.dims(q);
  const Shape keys = emit.dims(k);
  GR_REQUIRE(keys[0] == queries[0] && keys[3] == queries[3] && keys[1] > 0 &&
                 queries[1] % keys[1] == 0 &&
                 DimsBetween(emit.dims(v), 0, 3) == DimsBetween(keys, 0, 3),
             "as heads, Q is {}, K is {} and V is {}, which do not fit together", ToString(queries),
             ToString(keys), ToString(emit.dims(v)));
  const Shape shape = {queries[0], queries[1], queries[2], keys[2]};

  // Each side takes a part of the scale, so that a product of 16-bit floats does not overflow.
  const double scale = op.Find<float>("scale").value_or(1 / std::sqrt(queries[3].Fix()));
  const double root = std::sqrt(std::abs(scale));
  const auto times = [&](ValueId x, double factor) {
    return op.Op("Mul", {x, emit.Scalar(factor, dtype)});
  };
  const ValueId turned = emit.Transpose(ForEachQueryHead(emit, k, shape[1]), {0, 1, 3, 2});
  const ValueId products =
      op.Op("MatMul", {times(q, std::copysign(root, scale)), times(turned, root)});
  ValueId capped = products;
  if (const float cap = op.Float("softcap", 0); cap > 0)
    capped = times(op.Op("Tanh", {op.Op("Div", {products, emit.Scalar(cap, dtype)})}), cap);
  GR_ASSIGN(const ValueId bias, Bias(op, shape));
  const ValueId scores = bias.valid() ? op.Op("Add", {capped, bias}) : capped;
  GR_ASSIGN(const DType precision, TypeAttribute(op, "softmax_precision", dtype));
  const ValueId weights = emit.Cast(op.Op("Softmax", {emit.Cast(scores, precision)}), dtype);

  const ValueId blind = BlindQueries(op, bias);
  const auto unless_blind = [&](ValueId rows) {
    return blind.valid() ? op.Op("Where", {blind, emit.Scalar(0, emit.dtype(rows)), rows}) : rows;
  };
  const ValueId values = ForEachQueryHead(emit, v, shape[1]);
  ValueId y = unless_blind(op.Op("MatMul", {weights, emit.Cast(values, dtype)}));
  if (rank == 3) {
    y = emit.Reshape(emit.Transpose(y, {0, 2, 1, 3}),
                     {shape[0], shape[2], shape[1] * emit.dims(v)[3]});
  }
  const std::int64_t mode = op.Int("qk_matmul_output_mode", 0);
  GR_REQUIRE(mode >= 0 && mode <= 3, "qk_matmul_output_mode is {}, and must be from 0 to 3", mode);
  const ValueId stages[] = {products, capped, scores, mode == 3 ? unless_blind(weights) : weights};
  return op.Return({y, k, v, stages[mode]});
}

}  // namespace

std::vector<OpDef> AttentionOps() { return {{"Attention", 3, 7, Attention}}; }

}  // namespace greenroom
