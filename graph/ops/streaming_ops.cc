// The ops of opset 27 that carry a state from one chunk of a sequence to the next.

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

Status CausalConvWithState(OpContext& op) {
  Emitter& emit = op.emit();
  const Dims x = op.dims(0).Fix();
  const Dims w = op.dims(1).Fix();
  const std::int64_t dilation = op.Int("dilation", 1);
  const std::string activation = op.String("activation", "none");
  GR_TRY(op.RequireFloat());
  GR_REQUIRE(x.size() == 3 && w.size() == 3 && w[0] == x[1] && w[1] == 1 && w[2] > 0,
             "weights of {} do not fit an input of {}", ToString(w), ToString(x));
  GR_REQUIRE(dilation > 0 && dilation < (std::int64_t{1} << 46) / w[2], "dilation is {}", dilation);
  GR_REQUIRE(activation == "none" || activation == "silu" || activation == "swish",
             "activation is {}, not none, silu or swish", Quoted(activation));
  const TensorType state{op.dtype(0), {x[0], x[1], (w[2] - 1) * dilation}};
  GR_REQUIRE(!op.has(3) || op.type(3).Fix() == state, "past_state is {}, not {}",
             op.type(3).ToString(), state.ToString());
  const ValueId joined =
      op.Op("Concat", {op.has(3) ? op.in(3) : emit.Fill(0, state), op.in(0)}, {{"axis", 2}});
  ValueId y = op.in(0);
  if (ElementCount(x) > 0)
    y = op.Op("Conv", {joined, op.in(1), op.in(2)},
              {{"group", x[1]}, {"dilations", Dims{dilation}}});
  if (activation != "none") y = op.Op("Mul", {y, op.Op("Sigmoid", {y})});
  return op.Return({y, emit.Slice(joined, 2, x[2], state.dims[2])});
}

// A few kernels for each token, on float32 operands of [batch, token, state head, rows, columns].
Status LinearAttention(OpContext& op) {
  enum Input : std::uint8_t { kQuery, kKey, kValue, kPast, kDecay, kBeta };
  constexpr std::int64_t kMostTokens = 65'536;
  Emitter& emit = op.emit();
  GR_TRY(op.RequireFloat());
  op.Ignore("chunk_size");
  const std::string rule = op.String("update_rule", "gated_delta");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  GR_REQUIRE(gated || delta || rule == "linear", "update_rule is {}", Quoted(rule));
  GR_REQUIRE((!gated || op.has(kDecay)) && (!delta || op.has(kBeta)), "{} lacks its decay or beta",
             rule);
  const Dims query = op.dims(kQuery).Fix();
  for (const Input i : {kQuery, kKey, kValue, kDecay, kBeta}) {
    GR_REQUIRE(!op.has(i) || (op.dims(i).size() == 3 &&
                              DimsBetween(op.dims(i).Fix(), 0, 2) == DimsBetween(query, 0, 2)),
               "{} is not [batch, tokens, width] as the query is", ToString(op.dims(i)));
  }
  const std::int64_t batch = query[0];
  const std::int64_t tokens = query[1];
  GR_REQUIRE(tokens <= kMostTokens, "it has {} tokens, and the limit is {}", tokens, kMostTokens);
  const std::int64_t query_heads = op.Int("q_num_heads", 0);
  const std::int64_t key_heads = op.Int("kv_num_heads", 0);
  const std::int64_t heads = op.Int("v_num_heads", 0) != 0 ? op.Int("v_num_heads", 0) : key_heads;
  const auto divides = [](std::int64_t a, std::int64_t b) { return a > 0 && b > 0 && b % a == 0; };
  GR_REQUIRE(divides(key_heads, query_heads) && divides(key_heads, heads) &&
                 (heads == key_heads || query_heads == key_heads) &&
                 divides(query_heads, query[2]) && divides(heads, op.dims(kValue).Fix()[2]) &&
                 op.dims(kKey).Fix()[2] == query[2] / query_heads * key_heads,
             "the numbers of heads do not fit each other and the inputs");
  const std::int64_t depth = query[2] / query_heads;
  const std::int64_t width = op.dims(kValue).Fix()[2] / heads;
  const std::int64_t readers = query_heads / key_heads;  // Of each state.

  // Input `i`, which has `given` heads, with a head for each state.
  const auto spread = [&](Input i, std::int64_t given, std::int64_t rows, std::int64_t columns) {
    const ValueId apart = emit.Reshape(emit.Cast(op.in(i), DType::kFloat32),
                                       {batch, tokens, given, 1, rows * columns});
    return emit.Reshape(emit.Expand(apart, {batch, tokens, given, heads / given, rows * columns}),
                        {batch, tokens, heads, rows, columns});
  };
  const float scale = op.Float("scale", 0);
  const ValueId q =
      op.Op("Mul", {spread(kQuery, key_heads, readers, depth),
                    emit.Scalar(scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(depth)),
                                DType::kFloat32)});
  const ValueId k = spread(kKey, key_heads, 1, depth);
  const ValueId v = spread(kValue, heads, 1, width);
  const ValueId decay =
      gated
          ? op.Op("Exp", {spread(kDecay, heads, op.dims(kDecay).Fix()[2] == heads ? 1 : depth, 1)})
          : ValueId();
  const ValueId beta =
      delta ? spread(kBeta, op.dims(kBeta).Fix()[2] == 1 ? 1 : heads, 1, 1) : ValueId();

  const Dims kept = {batch, heads, depth, width};
  GR_REQUIRE(!op.has(kPast) || op.dims(kPast).Fix() == kept, "past_state is {}, not {}",
             ToString(op.dims(kPast)), ToString(kept));
  ValueId state = op.has(kPast) ? emit.Cast(op.in(kPast), DType::kFloat32)
                                : emit.Fill(0, {DType::kFloat32, kept});
  state = emit.Reshape(state, {batch, 1, heads, depth, width});
  std::vector outputs = {emit.Fill(0, {DType::kFloat32, {batch, 0, heads, readers, width}})};
  std::vector states = {emit.Slice(state, 1, 0, 0)};
  for (std::int64_t t = 0; t < tokens && emit.status().ok(); ++t) {
    const auto now = [&](ValueId value) { return emit.Slice(value, 1, t, 1); };
    if (gated) state = op.Op("Mul", {state, now(decay)});
    ValueId update = now(v);
    if (delta)
      update = op.Op("Mul", {now(beta), op.Op("Sub", {update, op.Op("MatMul", {now(k), state})})});
    state = op.Op("Add", {state, op.Op("Mul", {emit.Transpose(now(k), {0, 1, 2, 4, 3}), update})});
    outputs.push_back(op.Op("MatMul", {now(q), state}));
    states.push_back(state);
  }
  const DType state_type = op.dtype(op.has(kPast) ? kPast : kQuery);
  const ValueId y = emit.Reshape(op.Op("Concat", outputs, {{"axis", 1}}),
                                 {batch, tokens, heads * readers * width});
  std::vector results = {emit.Cast(y, op.dtype(kQuery)),
                         emit.Cast(emit.Reshape(state, kept), state_type)};
  if (op.output_count() > 2)
    results.push_back(emit.Cast(op.Op("Concat", states, {{"axis", 1}}), state_type));
  return op.Return(results);
}

}  // namespace

std::vector<OpDef> StreamingOps() {
  return {{"CausalConvWithState", 2, 4, CausalConvWithState},
          {"LinearAttention", 3, 6, LinearAttention}};
}

}  // namespace greenroom
