// The rotary positions and the cached attention of ONNX Runtime's language models.

#include <cmath>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/microsoft/parts.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace microsoft {
namespace {

struct Rotation {
  ValueId positions;  // [batch or 1, tokens]
  ValueId cosines;    // A row for each position.
  ValueId sines;
  bool interleaved = false;
};

// Turns the first channels of each head of `x`, which is [batch, tokens, heads, depth].
Result<ValueId> Rotated(OpContext& op, ValueId x, const Rotation& rotation) {
  Emitter& emit = op.emit();
  GR_TRY(emit.status());
  const Shape dims = emit.dims(x);
  const Shape table = emit.dims(rotation.cosines);
  const Shape places = emit.dims(rotation.positions);
  GR_REQUIRE(table.size() == 2 && emit.dims(rotation.sines) == table && table[1] * 2 <= dims[3],
             "cosines of {} and sines of {} do not fit heads of {}", ToString(table),
             ToString(emit.dims(rotation.sines)), dims[3]);
  const Shape tokens = DimsBetween(dims, 0, 2);
  GR_REQUIRE(places.size() == 2 && BroadcastDims(tokens, places) == tokens,
             "the positions are {} for tokens of {}", ToString(places), ToString(tokens));
  const auto pairs = [&](const Shape& outer, Dim two) {
    return Concatenated(outer, rotation.interleaved ? Shape{table[1], two} : Shape{two, table[1]});
  };
  const auto factors = [&](ValueId all) {
    const ValueId rows = emit.Unrounded(op.Op("Gather", {all, rotation.positions}));
    return emit.Reshape(rows, pairs({places[0], places[1], 1}, 1));
  };
  const size_t axis = rotation.interleaved ? 4 : 3;
  const ValueId sines = factors(rotation.sines);
  const ValueId signed_sines =
      op.Op("Concat", {op.Op("Neg", {sines}), sines}, {{"axis", static_cast<std::int64_t>(axis)}});
  const Dim width = table[1] * 2;
  const ValueId own = emit.Reshape(emit.Slice(x, 3, 0, width), pairs(DimsBetween(dims, 0, 3), 2));
  const ValueId y = op.Op("Add", {op.Op("Mul", {own, factors(rotation.cosines)}),
                                  op.Op("Mul", {emit.Slice(own, axis, 1, 2, -1), signed_sines})});
  const ValueId turned = emit.Reshape(y, {dims[0], dims[1], dims[2], width});
  if (width == dims[3]) return turned;
  return op.Op("Concat", {turned, emit.Slice(x, 3, width, dims[3] - width)}, {{"axis", 3}});
}

Status RotaryEmbedding(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_TRY(RequireNo(op, 4, {"is_packed_batching"}));
  op.Ignore("scale");  // So does ONNX Runtime.
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  const Shape table = op.dims(2);
  GR_REQUIRE((dims.size() == 3 || dims.size() == 4) && table.size() == 2 && table[1] > 0 &&
                 IsInteger(op.dtype(1)),
             "the input is {}, the positions are {} and the cosines are {}", ToString(dims),
             op.type(1).ToString(), ToString(table));
  const std::int64_t width = op.Int("rotary_embedding_dim", 0);
  GR_REQUIRE(width >= 0 && width / 2 <= table[1] && op.dims(3) == table,
             "rotary_embedding_dim is {}, the cosines are {} and the sines are {}", width,
             ToString(table), ToString(op.dims(3)));
  const std::int64_t given = op.Int("num_heads", 0);
  ValueId x = Wide(op, 0);
  if (dims.size() == 3) {
    GR_ASSIGN(x, SplitHeads(op, x, width > 0 ? given : (dims[2] / (table[1] * 2)).Fix()));
  }
  x = emit.Transpose(x, {0, 2, 1, 3});
  const Dim tokens = dims[dims.size() - 2];
  ValueId positions = emit.Cast(op.in(1), DType::kInt64);
  if (op.dims(1).size() < 2) {
    GR_REQUIRE(ElementCount(op.dims(1)) == 1, "the positions are {}", ToString(op.dims(1)));
    positions = op.Op("Add", {emit.Reshape(positions, {1, 1}), PositionsAlong(op, tokens)});
  }
  const auto used = [&](size_t i) {
    return width > 0 ? emit.Slice(op.in(i), 1, 0, width / 2) : op.in(i);
  };
  GR_ASSIGN(ValueId y,
            Rotated(op, x, {positions, used(2), used(3), op.Int("interleaved", 0) != 0}));
  y = emit.Cast(y, op.dtype(0));
  return op.Return(dims.size() == 3 ? emit.Reshape(y, dims) : emit.Transpose(y, {0, 2, 1, 3}));
}

enum Input : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotal,
  kCosines,
  kSines,
  kPositions,
  kScoreBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kOthers,
};

// Tokens lie in [batch, tokens, heads, depth] until they attend.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(OpContext& op) : op_(op), emit_(op.emit()) {}

  Status Lower() {
    GR_TRY(Check());
    GR_ASSIGN(std::vector<ValueId> parts, Split());
    const ValueId last =
        emit_.Reshape(emit_.Cast(op_.in(kLastPositions), DType::kInt64), {batch_, 1});
    // A first prompt may be padded at its end.
    const ValueId first = op_.Op(
        "Max", {op_.Op("Sub", {last, IntegerScalar(op_, tokens_ - 1)}), IntegerScalar(op_, 0)});
    positions_ = op_.Op("Add", {first, PositionsAlong(op_, tokens_)});
    for (const size_t i : {kQuery, kKey}) {
      GR_ASSIGN(parts[i], Prepared(parts[i], i));
    }
    GR_ASSIGN(const ValueId keys, Cached(parts[kKey], kPastKey));
    GR_ASSIGN(const ValueId values, Cached(parts[kValue], kPastValue));
    const auto seen = [&](ValueId cache) {
      return emit_.Unrounded(emit_.Slice(cache, 2, 0, total_));
    };
    GR_ASSIGN(const ValueId bias, Bias(last));
    ValueId sinks = Wide(op_, kSinks);
    if (op_.Int("smooth_softmax", 0) == 1 && !sinks.valid())
      sinks = emit_.Fill(0, {emit_.dtype(parts[kQuery]), {heads_}});
    GR_ASSIGN(const ValueId y,
              Attend(op_, emit_.Transpose(parts[kQuery], {0, 2, 1, 3}), seen(keys), seen(values),
                     {bias, op_.Float("scale", 0), op_.Float("softcap", 0), sinks}));
    return op_.Return({emit_.Cast(y, op_.dtype(kQuery)), keys, values});
  }

 private:
  Status Check() {
    GR_TRY(op_.RequireFloat());
    GR_TRY(op_.RequireSameType(kQuery, kLastPositions));
    GR_TRY(RequireNo(op_, kOthers, {"kv_cache_bit_width", "sliding_window_cache", "qk_output"}));
    if (op_.has(kKeyScale) || op_.has(kValueScale) ||
        op_.String("k_quant_type", "NONE") != "NONE" ||
        op_.String("v_quant_type", "NONE") != "NONE")
      return Unsupported("a quantised cache is not supported");
    const Shape dims = op_.dims(kQuery);
    constexpr std::int64_t kMostHeads = 1 << 20;
    GR_REQUIRE(dims.size() == 3 && key_heads_ > 0 && heads_ > 0 && heads_ <= kMostHeads &&
                   heads_ % key_heads_ == 0,
               "a query of {} cannot have {} heads that share {}", ToString(dims), heads_,
               key_heads_);
    batch_ = dims[0];
    tokens_ = dims[1];
    GR_REQUIRE(op_.has(kKey) == op_.has(kValue) && op_.has(kPastKey) == op_.has(kPastValue),
               "keys and values must come together");
    GR_REQUIRE(op_.has(kLastPositions) && IsInteger(op_.dtype(kLastPositions)) &&
                   ElementCount(op_.dims(kLastPositions)) == batch_,
               "seqlens_k must be an integer for each of {} samples", batch_);
    GR_REQUIRE(!op_.has(kSinks) || op_.dims(kSinks) == Shape{heads_},
               "head_sink is {} for {} heads", ToString(op_.dims(kSinks)), heads_);
    GR_ASSIGN(total_, StaticSize(op_, kTotal, "total_sequence_length", 1));
    GR_REQUIRE(!op_.has(kPastKey) || op_.dims(kPastKey).size() == 4, "past_key is {}",
               ToString(op_.dims(kPastKey)));
    past_ = op_.has(kPastKey) ? op_.dims(kPastKey)[2] : Dim(0);
    grows_ = total_ == past_ + tokens_;
    GR_REQUIRE(grows_ || (total_ < past_ + tokens_ && total_ >= tokens_),
               "total_sequence_length, the mask's length, is {}, with {} tokens in the cache and "
               "{} new ones",
               total_, past_, tokens_);
    return {};
  }

  Result<std::vector<ValueId>> Split() {
    std::vector<ValueId> parts = {Wide(op_, kQuery), Wide(op_, kKey), Wide(op_, kValue)};
    GR_ASSIGN(const ValueId all,
              SplitHeads(op_, parts[kQuery], op_.has(kKey) ? heads_ : heads_ + 2 * key_heads_));
    parts[kQuery] = emit_.Slice(all, 1, 0, heads_);
    for (const size_t i : {kKey, kValue}) {
      GR_ASSIGN(parts[i], op_.has(kKey)
                              ? SplitHeads(op_, parts[i], key_heads_)
                              : emit_.Slice(all, 1, heads_ + (i - kKey) * key_heads_, key_heads_));
      GR_REQUIRE(emit_.dims(parts[i]) == (Shape{batch_, key_heads_, tokens_, emit_.dims(all)[3]}),
                 "input {} is {}, which does not fit a query of {}", i, ToString(op_.dims(i)),
                 ToString(op_.dims(kQuery)));
    }
    for (ValueId& part : parts) part = emit_.Transpose(part, {0, 2, 1, 3});
    return parts;
  }

  // The queries or the keys, normalised and turned.
  Result<ValueId> Prepared(ValueId x, size_t i) {
    const float epsilon = op_.Float(i == kQuery ? "q_norm_epsilon" : "k_norm_epsilon",
                                    op_.Float("qk_norm_epsilon", 1e-6F));
    if (const size_t norm = kQueryNorm + i; op_.has(norm)) {
      GR_REQUIRE(op_.dims(norm) == DimsBetween(emit_.dims(x), 3), "input {} is {}", norm,
                 ToString(op_.dims(norm)));
      x = RmsNorm(op_, x, op_.in(norm), 3, epsilon)[0];
    }
    const bool interleaved = op_.Int("rotary_interleaved", 0) != 0;
    if (op_.Int("do_rotary", 0) == 0) return x;
    const ValueId positions = op_.has(kPositions) ? op_.in(kPositions) : positions_;
    return Rotated(op_, x, {positions, op_.in(kCosines), op_.in(kSines), interleaved});
  }

  // The cache `past`, with `tokens` at their positions. Those differ from the end of the past where
  // a sample is shorter than the longest, or the cache has a fixed size.
  Result<ValueId> Cached(ValueId tokens, Input past) {
    GR_TRY(emit_.status());
    const ValueId news = emit_.Transpose(emit_.Cast(tokens, op_.dtype(kQuery)), {0, 2, 1, 3});
    const Shape dims = emit_.dims(news);
    const bool is_empty = KnownEqual(past_, 0);
    GR_REQUIRE(is_empty || op_.dims(past) == (Shape{dims[0], dims[1], past_, dims[3]}),
               "input {}, a cache, is {}, and the new tokens' heads are {}", static_cast<int>(past),
               ToString(op_.dims(past)), ToString(dims));
    // In state, the tokens are outermost, so that the cache grows at its end.
    const bool tokens_first = op_.Int("tokens_first", 0) != 0;
    const auto stored = [&](ValueId x) {
      return tokens_first ? emit_.Transpose(x, {2, 0, 1, 3}) : x;
    };
    const ValueId more = grows_ ? news : emit_.Slice(news, 2, 0, Max(total_ - past_, 0));
    const ValueId longer = is_empty ? stored(more)
                                    : op_.Op("Concat", {stored(op_.in(past)), stored(more)},
                                             {{"axis", tokens_first ? 0 : 2}});
    const Shape places = {dims[0], dims[1], dims[2], 1};
    const ValueId samples = emit_.Expand(PositionsAlong(op_, dims[0], 0, 4), places);
    const ValueId heads = emit_.Expand(PositionsAlong(op_, dims[1], 1, 4), places);
    const ValueId positions =
        emit_.Expand(emit_.Reshape(positions_, {dims[0], 1, dims[2], 1}), places);
    const ValueId indices = op_.Op("Concat",
                                   tokens_first ? std::vector{positions, samples, heads}
                                                : std::vector{samples, heads, positions},
                                   {{"axis", 3}});
    const ValueId cache = op_.Op("ScatterND", {longer, stored(indices), stored(news)});
    return tokens_first ? emit_.Transpose(cache, {1, 2, 0, 3}) : cache;
  }

  Result<ValueId> Bias(ValueId last) {
    const ValueId own = emit_.Reshape(positions_, {batch_, 1, tokens_, 1});
    const ValueId end = emit_.Reshape(last, {batch_, 1, 1, 1});
    const ValueId keys = PositionsAlong(op_, total_);
    const ValueId latest = op_.Int("causal", 1) != 0 ? op_.Op("Min", {own, end}) : end;
    ValueId visible = op_.Op("LessOrEqual", {keys, latest});
    if (const std::int64_t window = op_.Int("local_window_size", -1); window > 0) {
      const ValueId before = op_.Op("Sub", {op_.Op("Min", {own, end}), IntegerScalar(op_, window)});
      visible = op_.Op("And", {visible, op_.Op("Greater", {keys, before})});
    }
    const DType dtype = ComputeTypeFor(op_.dtype(kQuery));
    ValueId added = emit_.Scalar(0, dtype);
    if (op_.has(kScoreBias)) {
      const Shape dims = op_.dims(kScoreBias);
      GR_REQUIRE(dims.size() == 4 && dims[3] >= total_, "attention_bias is {} for {} keys",
                 ToString(dims), total_);
      added = emit_.Slice(Wide(op_, kScoreBias), 3, 0, total_);
    }
    return op_.Op("Where", {visible, added, emit_.Scalar(-HUGE_VAL, dtype)});
  }

  OpContext& op_;
  Emitter& emit_;
  const std::int64_t heads_ = op_.Int("num_heads", 0);
  const std::int64_t key_heads_ = op_.Int("kv_num_heads", 0);
  Dim batch_;
  Dim tokens_;
  Dim past_;
  Dim total_;
  bool grows_ = false;  // By exactly the new tokens.
  ValueId positions_;   // Theirs in the cache.
};

}  // namespace
}  // namespace microsoft

std::vector<OpDef> DecoderOps() {
  return {
      {MicrosoftOpName("RotaryEmbedding"), 4, 4, microsoft::RotaryEmbedding},
      {.name = MicrosoftOpName("GroupQueryAttention"),
       .max_inputs = microsoft::kOthers + 1,
       .lower = [](OpContext& op) { return microsoft::GroupQueryAttention(op).Lower(); },
       .first_static_input = microsoft::kTotal,
       .end_static_input = microsoft::kTotal + 1},
  };
}

}  // namespace greenroom
