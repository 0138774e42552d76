// Attention and its gradient.

#include <cmath>
#include <cstdint>
#include <vector>

#include "graph/graph_builder.h"
#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "tests/conformance/op_checker.h"
#include "tests/support/expect.h"
#include "tests/support/op_trial.h"

namespace greenroom {
namespace {

using enum DType;

struct Attention {
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
  std::int64_t value_depth;
  bool causal = false;
  float ratio = 0;
  Dims mask;

  void Check(OpChecker& check, Operands& operands, DType dtype, bool tokens_outermost) const {
    const auto heads = [&](std::int64_t rows, std::int64_t columns) {
      if (!tokens_outermost)
        return operands.Numbers({dtype, {2, 2, rows, columns}}, View::kCropped);
      const Tensor tokens = operands.Numbers({dtype, {2, rows, 2, columns}});
      return tokens.View(tokens.layout().Transposed({0, 2, 1, 3}));
    };
    const Tensor q = heads(queries, depth);
    const Tensor k = heads(keys, depth);
    const Tensor v = heads(keys, value_depth);
    std::optional<Tensor> added;
    if (!mask.empty()) {
      std::vector<double> values = operands.Numbers({dtype, mask}).ToDoubles();
      for (double& value : values) value = value < -0.5 ? -HUGE_VAL : 4 * value;
      // The first query sees nothing.
      std::fill_n(values.begin(), mask[3], -HUGE_VAL);
      added = TensorOf({dtype, mask}, values);
    }
    const std::optional<Tensor> key = ratio > 0 ? std::optional(Key()) : std::nullopt;
    const OpCase forward{.op = kernel_op::kAttention,
                         .inputs = {q, k, v, added, key},
                         .output = {dtype, {2, 2, queries, value_depth}},
                         .attributes = {{"scale", 0.4F},
                                        {"causal", std::int64_t{causal}},
                                        {"ratio", ratio},
                                        {"stream", 3}},
                         .more_outputs = {{kFloat32, {2, 2, queries}}}};
    check.Close(forward);
    // The fused op's mask has an element for each key. Its first query gives NaN, or zeros.
    for (std::int64_t zeroes_nan = 0; zeroes_nan < 2 && (!added || mask[3] == keys); ++zeroes_nan) {
      const OpCase fused{
          .op = kernel_op::kFusedAttention,
          .inputs = {q, k, v, added, std::nullopt},
          .output = forward.output,
          .attributes = {
              {"scale", 0.4F}, {"zeroes_nan", zeroes_nan}, {"hides_if", 0}, {"fill", 0.0F}}};
      check.Close(fused);
    }
    const std::vector<Tensor> saved = check.Reference(forward);
    check.Close({.op = kernel_op::kAttentionGrad,
                 .inputs = {heads(queries, value_depth), q, k, v, saved[0], saved[1], added, key},
                 .output = q.type(),
                 .attributes = forward.attributes,
                 .more_outputs = {k.type(), v.type()}},
                SumOf(value_depth));
  }
};

TEST_CASE("attention and its gradient agree across tiles, masks and dropout", "[training]") {
  OpChecker check;
  Operands operands;
  const std::vector<Attention> cases = {{1, 1, 1, 1},
                                        {9, 13, 8, 8, false, 0.3F, {2, 1, 1, 13}},
                                        {64, 64, 16, 16, true},
                                        {70, 131, 5, 7, false, 0, {1, 2, 70, 131}},
                                        {130, 67, 4, 4, true, 0.5F},
                                        {10, 140, 6, 6, true, 0, {1, 1, 10, 1}},
                                        {6, 5, 70, 3},
                                        {5, 6, 3, 70}};
  for (size_t i = 0; i < cases.size(); ++i) cases[i].Check(check, operands, kFloat32, i % 2 == 1);
}

TEST_CASE("so they do in 16 bits, which a library may take", "[training]") {
  OpChecker check;
  Operands operands;
  const std::vector<Attention> cases = {{9, 13, 8, 8, false, 0.3F, {2, 1, 1, 13}},
                                        {64, 64, 16, 16, true},
                                        {70, 131, 8, 8, false, 0, {1, 2, 70, 131}},
                                        {130, 67, 8, 8, true, 0.5F},
                                        {1, 20, 72, 72},
                                        {6, 5, 5, 3}};
  for (const DType dtype : {kFloat16, kBFloat16}) {
    for (const Attention& each : cases) each.Check(check, operands, dtype, true);
  }
  cases[0].Check(check, operands, kBFloat16, false);
}

// Of two heads, the second has one such number, in a tile that causality hides from some others.
TEST_CASE("causal attention passes on what is not finite, even with a weight of 0", "[training]") {
  constexpr std::int64_t kTokens = 70;
  constexpr std::int64_t kDepth = 8;
  struct Extreme {
    size_t operand;  // Of dy, q, k and v.
    std::int64_t token;
    double value;
  };
  OpChecker check;
  Operands operands;
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const Extreme& extreme : std::vector<Extreme>{{0, 1, NAN},
                                                       {1, 1, NAN},
                                                       {2, 69, NAN},
                                                       {3, 69, NAN},
                                                       {2, 69, HUGE_VAL},
                                                       {3, 69, -HUGE_VAL}}) {
      CAPTURE(extreme.operand, extreme.value);
      const TensorType type{dtype, {1, 2, kTokens, kDepth}};
      std::vector<Tensor> x;
      for (size_t i = 0; i < 4; ++i) {
        std::vector<double> values = operands.Numbers(type).ToDoubles();
        if (i == extreme.operand) values[(kTokens + extreme.token) * kDepth + 5] = extreme.value;
        x.push_back(TensorOf(type, values));
      }
      const OpCase forward{
          .op = kernel_op::kAttention,
          .inputs = {x[1], x[2], x[3], std::nullopt, std::nullopt},
          .output = type,
          .attributes = {{"scale", 0.4F}, {"causal", 1}, {"ratio", 0.0F}, {"stream", 0}},
          .more_outputs = {{kFloat32, {1, 2, kTokens}}}};
      check.Close(forward);
      const std::vector<Tensor> saved = check.Reference(forward);
      check.Close(
          {.op = kernel_op::kAttentionGrad,
           .inputs = {x[0], x[1], x[2], x[3], saved[0], saved[1], std::nullopt, std::nullopt},
           .output = type,
           .attributes = forward.attributes,
           .more_outputs = {type, type}},
          SumOf(kDepth));
    }
  }
}

// Two heads of keys and values serve six of queries. A huge mask hides all from the second item.
TEST_CASE("grouped heads and a large finite mask give the CPU's gradients", "[training]") {
  const DeviceUnderTest under_test;
  for (const DType dtype : {kFloat32, kBFloat16}) {
    Operands operands;
    GraphBuilder g;
    std::vector<Tensor> inputs;
    const auto input = [&](const char* name, const Tensor& value) {
      inputs.push_back(value);
      return g.Input(name, value.dtype(), value.dims());
    };
    const auto shaped = [&](const char* op, GraphBuilder::Ref x, const Dims& dims) {
      return g.Op(op, {x, g.Constant(Tensor::From({std::ssize(dims)}, dims))});
    };
    const auto shared = [&](const char* name) {
      const auto heads = input(name, operands.Numbers({dtype, {2, 2, 1, 11, 8}}));
      return shaped("Reshape", shaped("Expand", heads, {2, 2, 3, 11, 8}), {2, 6, 11, 8});
    };
    std::vector<double> hidden(22);
    std::fill(hidden.begin() + 9, hidden.end(), -1e9);
    const auto mask = input("mask", TensorOf({dtype, {2, 1, 1, 11}}, hidden));
    const auto q = input("q", operands.Numbers({dtype, {2, 6, 7, 8}}));
    const auto k = shared("k");
    const auto v = shared("v");
    const auto saved = g.OpWithOutputs("ai.greenroom.Attention", {q, k, v, mask}, 2);
    const auto gradients =
        g.OpWithOutputs("ai.greenroom.AttentionGrad", {q, q, k, v, saved[0], saved[1], mask}, 3);
    g.Output("y", saved[0]);
    for (size_t i = 0; const char* const name : {"dq", "dk", "dv"}) g.Output(name, gradients[i++]);
    const Model model = test::Ok(g.Build());

    Session session = test::Ok(under_test.engine().Compile(model, {.device = under_test.name()}));
    const std::vector<Tensor> actual = test::Ok(session.Run(inputs));
    const auto expected = test::Ok(test::Ok(under_test.engine().Compile(model)).Run(inputs));
    for (size_t i = 0; i < actual.size(); ++i) {
      test::CheckNear({actual[i].dims(), actual[i].ToDoubles()},
                      {expected[i].dims(), expected[i].ToDoubles()},
                      dtype == kFloat32 ? 1e-5 : 2e-2);
    }
    if (under_test.device().info().groups_attention_heads)
      CHECK(session.Describe().find(" Copy ") == std::string::npos);
  }
}

}  // namespace
}  // namespace greenroom
