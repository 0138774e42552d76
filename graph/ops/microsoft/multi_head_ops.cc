// The attention that ONNX Runtime's transformer optimiser writes.

#include <limits>

#include "graph/ops/families.h"
#include "graph/ops/microsoft/parts.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace microsoft {
namespace {

// Which keys the mask lets each query see, with four axes.
Result<ValueId> Visible(OpContext& op, ValueId given, Dim batch, Dim keys) {
  Emitter& emit = op.emit();
  const Shape dims = emit.dims(given);
  GR_REQUIRE(IsInteger(emit.dtype(given)), "the mask is {}", NameOf(emit.dtype(given)));
  const ValueId mask = emit.Cast(given, DType::kInt64);
  if (dims.size() == 2 || dims.size() == 3) {
    const Shape shape = {dims[0], 1, dims.size() == 3 ? dims[1] : Dim(1), dims.back()};
    return op.Op("Greater", {emit.Reshape(mask, shape), IntegerScalar(op, 0)});
  }
  if (dims.size() != 1 || (dims[0] != batch && dims[0] != batch * 2))
    return Unsupported("a mask of {} for {} samples is not supported", ToString(dims), batch);
  const auto bound = [&](Dim start) {
    return emit.Reshape(emit.Slice(mask, 0, start, batch), {batch, 1, 1, 1});
  };
  const ValueId positions = PositionsAlong(op, keys);
  const ValueId before_end = op.Op("Less", {positions, bound(0)});
  if (dims[0] == batch) return before_end;
  return op.Op("And", {before_end, op.Op("GreaterOrEqual", {positions, bound(batch)})});
}

// The keys and values include the past ones.
Result<ValueId> AttendWithMask(OpContext& op, ValueId q, ValueId k, ValueId v, ValueId mask,
                               ValueId given_bias) {
  Emitter& emit = op.emit();
  GR_TRY(emit.status());
  const Shape queries = emit.dims(q);
  GR_REQUIRE(emit.dims(k).size() == 4, "as heads, K is {}", ToString(emit.dims(k)));
  const Dim keys = emit.dims(k)[2];
  const auto number = [&](double value) { return emit.Scalar(value, emit.dtype(q)); };
  const ValueId hidden = number(op.Float("mask_filter_value", -10000));
  ValueId bias;
  if (mask.valid()) {
    GR_ASSIGN(const ValueId visible, Visible(op, mask, queries[0], keys));
    bias = op.Op("Where", {visible, number(0), hidden});
  }
  if (op.Int("unidirectional", 0) != 0) {
    const ValueId last =
        op.Op("Add", {PositionsAlong(op, queries[2], 0, 2), IntegerScalar(op, keys - queries[2])});
    const ValueId visible = emit.Reshape(op.Op("LessOrEqual", {PositionsAlong(op, keys), last}),
                                         {1, 1, queries[2], keys});
    bias = op.Op("Where", {visible, bias.valid() ? bias : number(0),
                           number(std::numeric_limits<float>::lowest())});
  }
  if (given_bias.valid())
    bias = bias.valid() ? op.Op("Add", {bias, emit.Unrounded(given_bias)})
                        : emit.Unrounded(given_bias);
  return Attend(op, q, emit.Unrounded(k), emit.Unrounded(v), {bias, op.Float("scale", 0)});
}

// For the queries, keys and values side by side. `past` has both keys and values.
Status AttendToProjection(OpContext& op, ValueId projected, ValueId mask, ValueId past,
                          ValueId bias, DType dtype) {
  Emitter& emit = op.emit();
  GR_TRY(emit.status());
  op.Ignore("rotary_embedding_dim");
  const Shape dims = emit.dims(projected);
  GR_REQUIRE(dims.size() == 3, "the input has {} axes, not 3", dims.size());
  const std::int64_t width = dims[2].Fix();
  const Dims widths = op.Ints("qkv_hidden_sizes", Dims(3, width / 3));
  GR_TRY(TensorType({DType::kBool, widths}).Check());
  GR_REQUIRE(widths.size() == 3 && widths[0] + widths[1] + widths[2] == width,
             "weights with {} columns do not give Q, K and V of {}", width, ToString(widths));
  ValueId parts[3];
  for (std::int64_t i = 0, start = 0; i < 3; start += widths[i++]) {
    GR_ASSIGN(parts[i],
              SplitHeads(op, emit.Slice(projected, 2, start, widths[i]), op.Int("num_heads", 0)));
  }
  ValueId present;
  if (past.valid() || op.output_count() > 1) {
    const auto lifted = [&](ValueId x) {
      return emit.Reshape(emit.Cast(x, dtype), Concatenated({1}, emit.dims(x)));
    };
    present = op.Op("Concat", {lifted(parts[1]), lifted(parts[2])}, {{"axis", 0}});
    if (past.valid()) present = op.Op("Concat", {past, present}, {{"axis", 3}});
    GR_TRY(emit.status());
    for (const int i : {0, 1})
      parts[1 + i] = emit.Reshape(emit.Slice(present, 0, i, 1), DimsBetween(emit.dims(present), 1));
  }
  GR_ASSIGN(const ValueId y, AttendWithMask(op, parts[0], parts[1], parts[2], mask, bias));
  return op.Return({emit.Cast(y, dtype), present});
}

Status Attention(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType(0, 3));
  GR_TRY(RequireNo(op, 6, {"do_rotary", "past_present_share_buffer"}));
  const ValueId projected = Plus(op, op.Op("MatMul", {Wide(op, 0), Wide(op, 1)}), 2);
  return AttendToProjection(op, projected, op.in(3), op.in(4), op.in(5), op.dtype(0));
}

Status QAttention(OpContext& op) {
  GR_TRY(RequireNo(op, 9, {"do_rotary", "past_present_share_buffer"}));
  const ValueId projected =
      IntegerMatMulToFloat(op, op.in(0), op.in(1), op.in(3), op.in(4), op.in(6), op.in(7));
  return AttendToProjection(op, Plus(op, projected, 2), op.in(5), op.in(8), {}, op.dtype(2));
}

Status MultiHeadAttention(OpContext& op) {
  enum : std::uint8_t {
    kQuery,
    kKey,
    kValue,
    kBias,
    kMask,
    kScoreBias,
    kPastKey,
    kPastValue,
    kOthers
  };
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType(kQuery, kMask));
  GR_TRY(RequireNo(op, kOthers, {}));
  GR_REQUIRE(op.has(kPastKey) == op.has(kPastValue), "it needs both past_key and past_value");
  Emitter& emit = op.emit();
  ValueId parts[] = {Wide(op, kQuery), Wide(op, kKey), Wide(op, kValue)};
  // One input may hold the rest too, as [batch, tokens, heads, parts, depth].
  const size_t packed = !op.has(kKey) ? kQuery : !op.has(kValue) ? kKey : 3;
  const Shape whole = op.dims(packed);
  for (size_t i = packed; i < 3; ++i) {
    GR_REQUIRE(whole.size() == 5 && whole[3] == 3 - packed,
               "input {} is {}, and a later one is missing", packed, ToString(whole));
    parts[i] = emit.Reshape(emit.Slice(Wide(op, packed), 3, i - packed, 1),
                            {whole[0], whole[1], whole[2] * whole[4]});
  }
  Dim start = 0;
  for (ValueId& part : parts) {
    const Shape dims = emit.dims(part);
    if (dims.size() == 4 && &part != parts) continue;  // The keys of an encoder, as heads already.
    if (op.has(kBias) && !dims.empty()) {
      GR_REQUIRE(op.dims(kBias).size() == 1 && start + dims.back() <= op.dims(kBias)[0],
                 "the bias is {}, which is too short", ToString(op.dims(kBias)));
      part = op.Op("Add", {part, emit.Slice(Wide(op, kBias), 0, start, dims.back())});
      start += dims.back();
    }
    GR_ASSIGN(part, SplitHeads(op, part, op.Int("num_heads", 0)));
  }
  for (const size_t i : {kKey, kValue}) {
    parts[i] = emit.Cast(parts[i], op.dtype(kQuery));
    if (op.has(kPastKey))
      parts[i] = op.Op("Concat", {op.in(kPastKey + i - kKey), parts[i]}, {{"axis", 2}});
  }
  GR_ASSIGN(const ValueId y,
            AttendWithMask(op, parts[0], parts[1], parts[2], op.in(kMask), op.in(kScoreBias)));
  return op.Return({emit.Cast(y, op.dtype(kQuery)), parts[kKey], parts[kValue]});
}

}  // namespace
}  // namespace microsoft

std::vector<OpDef> MultiHeadOps() {
  return {
      {MicrosoftOpName("Attention"), 2, 7, microsoft::Attention},
      {MicrosoftOpName("QAttention"), 5, 9, microsoft::QAttention},
      {MicrosoftOpName("MultiHeadAttention"), 1, 10, microsoft::MultiHeadAttention},
  };
}

}  // namespace greenroom
