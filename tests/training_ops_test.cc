// The training ops without windows, against plain loops and central differences in float64.

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "graph/graph_builder.h"
#include "graph/kernel_ops/philox.h"
#include "tests/support/op_trial.h"

namespace greenroom::test {
namespace {

constexpr float kEpsilon = 1e-3F;
constexpr std::int64_t kKeyValues[] = {0x123456789abc, 77};

Array Key() { return {{2}, {kKeyValues[0], kKeyValues[1]}, true}; }

double KeptShare(std::int64_t position, float ratio, std::uint32_t stream) {
  return RandomStream::Of(kKeyValues, stream).Draw(position) >= ratio ? 1 / (1.0 - ratio) : 0;
}

// y, mean, rstd and variance. The statistics have the shape `groups`, and the scale and the bias
// run along `axis`.
Arrays Normalized(const Arrays& in, const Dims& groups, size_t axis) {
  const Array& x = in[0];
  Arrays out = {{x.dims}, {groups}, {groups}, {groups}};
  const double count =
      static_cast<double>(x.values.size()) / static_cast<double>(ElementCount(groups));
  ForEachIndex(x.dims, [&](const Dims& i) { out[1].At(i) += x.At(i); });
  for (double& mean : out[1].values) mean /= count;
  ForEachIndex(x.dims,
               [&](const Dims& i) { out[3].At(i) += std::pow(x.At(i) - out[1].At(i), 2) / count; });
  ForEachIndex(x.dims, [&](const Dims& i) {
    out[2].At(i) = 1 / std::sqrt(out[3].At(i) + kEpsilon);
    out[0].At(i) =
        (x.At(i) - out[1].At(i)) * out[2].At(i) * in[1].values[i[axis]] + in[2].values[i[axis]];
  });
  return out;
}

TEST_CASE("batch and layer norms and their gradients agree with plain loops and differences") {
  OpTrial trial(GENERATE(false, true));
  const bool over_batch = GENERATE(false, true);
  const std::string op = over_batch ? "ai.greenroom.BatchNorm" : "ai.greenroom.LayerNorm";
  for (const Dims& dims :
       {Dims{5, 3}, {3, 19, 7}, {2, 5, 3, 33}, {4, 9, 1, 3}, {3, 2, 3, 2, 5}, {901, 37}}) {
    INFO(op << " of " << ToString(dims));
    const size_t axis = over_batch ? 1 : dims.size() - 1;
    Dims groups = over_batch ? Dims(dims.size(), 1) : dims;
    groups[axis] = over_batch ? dims[1] : 1;
    const Arrays in = {trial.Noise(dims), trial.Noise({dims[axis]}), trial.Noise({dims[axis]})};
    const Arrays out = trial.Run(op + "Training", {in[0], in[1], in[2]}, over_batch ? 4 : 3,
                                 {{"epsilon", kEpsilon}});
    Arrays expected = Normalized(in, groups, axis);
    for (size_t i = 0; i < out.size(); ++i) {
      if (over_batch && i > 0) expected[i].dims = {dims[1]};
      CheckNear(out[i], expected[i], 1e-12);
    }
    const Array dy = trial.Noise(dims);
    trial.CheckGradients([&](const Arrays& at) { return Normalized(at, groups, axis)[0]; }, in, dy,
                         trial.Run(op + "Grad", {dy, in[0], in[1], out[1], out[2]}, 3));
  }
}

TEST_CASE("a norm's variance survives a mean that dwarfs it") {
  OpTrial trial;
  Array x = trial.Integers({64, 64}, 100'000, 100'008);
  x.integers = false;
  for (const char* op : {"ai.greenroom.BatchNormTraining", "ai.greenroom.LayerNormTraining"}) {
    CheckNear(Ok(trial.Try(op, {x}, 3, {}, DType::kFloat32))[2],
              Ok(trial.Try(op, {x}, 3, {}, DType::kFloat64))[2], 1e-4);
  }
}

struct AttentionCase {
  Dims q;
  std::int64_t keys;
  std::int64_t value_depth;
  bool causal = false;
  std::optional<Dims> mask;
  float ratio = 0;
};

// y and lse.
Arrays Attend(const AttentionCase& c, const Arrays& qkv, const std::optional<Array>& mask) {
  Arrays out = {{{c.q[0], c.q[1], c.q[2], c.value_depth}}, {{c.q[0], c.q[1], c.q[2]}}};
  std::int64_t row = 0;
  ForEachIndex(out[1].dims, [&](const Dims& i) {
    const std::int64_t first_key = row / c.q[2] * c.keys;
    Numbers powers(c.causal ? std::min(c.keys, i[2] + 1) : c.keys);
    double sum = 0;
    for (std::int64_t k = 0; k < std::ssize(powers); ++k) {
      double score = 0;
      for (std::int64_t d = 0; d < c.q[3]; ++d) {
        score += qkv[0].values[row * c.q[3] + d] * qkv[1].values[(first_key + k) * c.q[3] + d];
      }
      sum += powers[k] = std::exp(0.75 * score + (mask ? mask->At({i[0], i[1], i[2], k}) : 0));
    }
    for (std::int64_t k = 0; sum > 0 && k < std::ssize(powers); ++k) {
      const double share =
          powers[k] / sum * (c.ratio > 0 ? KeptShare(row * c.keys + k, c.ratio, 5) : 1);
      for (std::int64_t d = 0; d < c.value_depth; ++d) {
        out[0].values[row * c.value_depth + d] +=
            share * qkv[2].values[(first_key + k) * c.value_depth + d];
      }
    }
    out[1].values[row++] = sum > 0 ? std::log(sum) : 0;
  });
  return out;
}

TEST_CASE("attention and its gradient agree with plain loops and differences") {
  OpTrial trial(GENERATE(false, true));
  const AttentionCase cases[] = {
      {{1, 1, 1, 1}, 2, 1},
      {{2, 7, 5, 16}, 7, 16},
      {{1, 2, 131, 9}, 131, 9, true},
      {{1, 2, 35, 4}, 101, 19, true},
      {{1, 1, 70, 20}, 9, 3, true, Dims{1, 1, 70, 9}},
      {{2, 2, 34, 5}, 200, 5, false, Dims{2, 1, 1, 200}, 0.25F},
      {{2, 2, 33, 8}, 99, 8, true, Dims{1, 2, 33, 1}, 0.5F},
  };
  for (const AttentionCase& c : cases) {
    INFO(ToString(c.q) << " on " << c.keys << " keys");
    const Arrays in = {trial.Noise(c.q), trial.Noise({c.q[0], c.q[1], c.keys, c.q[3]}),
                       trial.Noise({c.q[0], c.q[1], c.keys, c.value_depth})};
    std::optional<Array> mask;
    if (c.mask) {
      mask = trial.Noise(*c.mask);
      // The first half is hidden: whole blocks of keys, or all that some queries could see.
      std::fill_n(mask->values.begin(), mask->values.size() / 2 - 3, -HUGE_VAL);
    }
    const Attributes attributes = {
        {"scale", 0.75F}, {"causal", c.causal ? 1 : 0}, {"ratio", c.ratio}, {"stream", 5}};
    const Arrays out =
        trial.Run("ai.greenroom.Attention", {in[0], in[1], in[2], mask, Key()}, 2, attributes);
    const Arrays expected = Attend(c, in, mask);
    CheckNear(out[0], expected[0], 1e-13);
    CheckNear(out[1], expected[1], 1e-13);
    const Array dy = trial.Noise(out[0].dims);
    trial.CheckGradients(
        [&](const Arrays& at) { return Attend(c, at, mask)[0]; }, in, dy,
        trial.Run("ai.greenroom.AttentionGrad",
                  {dy, in[0], in[1], in[2], out[0], out[1], mask, Key()}, 3, attributes));
  }
}

TEST_CASE("attention keeps NaN, and needs no memory of the scores' size") {
  OpTrial trial;
  GraphBuilder g;
  const Dims dims = {1, 1, 1024, 2};
  const auto x = g.Input("x", DType::kFloat32, dims);
  const Attributes causal = {{"causal", 1}};
  const auto out = g.OpWithOutputs("ai.greenroom.Attention", {x, x, x}, 2, causal);
  g.Output("y", out[0]);
  g.Output("dq", g.OpWithOutputs("ai.greenroom.AttentionGrad", {x, x, x, x, out[0], out[1]}, 3,
                                 causal)[0]);
  Session session = Ok(trial.engine().Compile(Ok(g.Build())));
  const Tensor values = Filled(dims, 1);
  values.data<float>()[2047] = std::nanf("");
  const Numbers y = Ok(session.Run({values}))[0].ToDoubles();
  CHECK(std::isnan(y[0]));  // The mask is added to a hidden score, as by the separate ops.
  CHECK(std::isnan(y[2046]));
  CHECK(session.stats().transient_bytes < Bytes::KiB(512));
}

TEST_CASE("cross entropy and its gradient agree with plain loops and differences") {
  OpTrial trial(GENERATE(false, true));
  for (const std::int64_t classes : {1, 10, 1003}) {
    Array logits = trial.Noise({40, classes});
    for (double& logit : logits.values) logit *= 8;
    const Array target = trial.Integers({40}, -1, std::min<std::int64_t>(classes - 1, 8));
    if (classes > 9) logits.At({3, 9}) = -HUGE_VAL;
    const auto losses = [&](const Arrays& in) {
      Array loss{{40}};
      ForEachIndex(logits.dims, [&](const Dims& i) {
        const auto chosen = static_cast<std::int64_t>(target.values[i[0]]);
        if (chosen >= 0) loss.values[i[0]] += std::exp(in[0].At(i) - in[0].At({i[0], chosen}));
      });
      for (double& sum : loss.values) sum = sum > 0 ? std::log(sum) : 0;
      return loss;
    };
    const Attributes ignoring = {{"ignore_index", -1}};
    const Arrays out = trial.Run("ai.greenroom.CrossEntropy", {logits, target}, 2, ignoring);
    CheckNear(out[0], losses({logits}), 1e-13);
    const Array dloss = trial.Noise({40});
    trial.CheckGradients(
        losses, {logits}, dloss,
        trial.Run("ai.greenroom.CrossEntropyGrad", {logits, target, out[1], dloss}, 1, ignoring));
  }
  Fails(trial.Try("ai.greenroom.CrossEntropy", {Array{{1, 3}}, Array{{1}, {3}, true}}, 1, {},
                  DType::kFloat32),
        StatusCode::kFailed, {"target 3", "3 classes"});
}

TEST_CASE("an embedding's gradient sums the rows of each index") {
  OpTrial trial;
  const Array dy = trial.Noise({30, 50, 77});
  const Array indices = trial.Integers({30, 50}, -3, 20);
  Array expected{{30, 77}};
  ForEachIndex(dy.dims, [&](const Dims& i) {
    const std::int64_t row = (static_cast<std::int64_t>(indices.At(i)) + 30) % 30;
    if (row != 4) expected.At({row, i[2]}) += dy.At(i);
  });
  const std::string op = "ai.greenroom.EmbeddingGrad";
  CheckNear(trial.Run(op, {dy, indices}, 1, {{"rows", 30}, {"padding_index", 4}})[0], expected, 0);
  Fails(trial.Try(op, {dy, indices}, 1, {{"rows", 20}}, DType::kFloat32), StatusCode::kFailed,
        {"index 20"});
}

TEST_CASE("Philox gives the known answers that its authors publish") {
  const auto words = [](PhiloxBlock counter, std::uint32_t key0, std::uint32_t key1) {
    return std::to_array(Philox(counter, key0, key1).words);
  };
  using Words = std::array<std::uint32_t, 4>;
  CHECK(words({}, 0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words({{~0U, ~0U, ~0U, ~0U}}, ~0U, ~0U) ==
        Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(words({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0xa4093822, 0x299f31d0) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("draws and dropout follow the generator at each row-major position") {
  OpTrial trial(GENERATE(false, true));
  const Array x = trial.Noise({7, 101, 83});
  Array draws{x.dims};
  Array dropped = x;
  for (std::uint32_t i = 0; i < x.values.size(); ++i) {
    draws.values[i] = (Philox({{i / 4, 0, 9, 77}}, 0x56789abc, 0x1234).words[i % 4] >> 8) * 0x1p-24;
    dropped.values[i] *= draws.values[i] >= 0.25 ? 1 / 0.75 : 0;
  }
  CheckNear(
      trial.Run("ai.greenroom.RandomUniform", {Key()}, 1, {{"shape", x.dims}, {"stream", 9}})[0],
      draws, 0);
  CheckNear(trial.Run("ai.greenroom.Dropout", {x, Key()}, 1, {{"ratio", 0.25F}, {"stream", 9}})[0],
            dropped, 0);
  CheckNear(trial.Run("ai.greenroom.Dropout", {x, Key()}, 1, {{"ratio", 1.0F}})[0], {x.dims}, 0);
}

TEST_CASE("updates follow their formulas in every type and memory order") {
  OpTrial trial(GENERATE(false, true));
  const bool adam = GENERATE(false, true);
  const bool mixed_orders = GENERATE(false, true);
  const auto [dtype, tolerance] =
      GENERATE(std::pair(DType::kFloat64, 1e-14), std::pair(DType::kFloat32, 1e-6),
               std::pair(DType::kBFloat16, 1e-2));
  const Dims dims = {3, GENERATE(7, 70), 41};
  const Numbers r = adam ? Numbers{0.5, 0.125, 0.25, 0.75, 0.375, 0.875, 0.0625, 0.625, 0.03125}
                         : Numbers{0.5, 0.125, 0.75, 0.875, 0.25, 0.375};
  GraphBuilder g;
  std::vector<GraphBuilder::Ref> inputs;
  Arrays state;
  for (const double start : adam ? Numbers{1, -0.5, 0.25} : Numbers{1, -0.5}) {
    const Tensor value = Ok(Tensor::Scalar(start, dtype).View({dims, {0, 0, 0}}).Clone());
    const bool permuted = state.empty() || !mixed_orders;
    inputs.push_back(g.Variable(std::to_string(state.size()),
                                permuted ? value.View(Layout::ChannelsLast(dims)) : value));
    state.push_back({dims, value.ToDoubles()});
  }
  inputs.push_back(g.Op("Cast", {g.Input("gradient", DType::kFloat64, dims)},
                        {{"to", static_cast<std::int64_t>(dtype)}}));
  inputs.push_back(g.Constant(Tensor::From({std::ssize(r)}, r)));
  g.Output("weight",
           g.OpWithOutputs(adam ? "ai.greenroom.AdamUpdate" : "ai.greenroom.MomentumUpdate", inputs,
                           state.size())[0]);
  Session session = Ok(trial.engine().Compile(Ok(g.Build())));
  for (int step = 0; step < 2; ++step) {
    const Array gradient = trial.Noise(dims);
    Ok(session.Run({Ok(Tensor::From(dims, gradient.values))}));
    for (size_t i = 0; i < gradient.values.size(); ++i) {
      double& weight = state[0].values[i];
      double& moving = state[1].values[i];
      const double total = gradient.values[i] * r[0] + weight * r[1];
      moving = adam ? (1 - r[2]) * moving + r[2] * total : r[2] * moving + r[3] * total;
      if (adam) state[2].values[i] = r[3] * state[2].values[i] + r[4] * total * total;
      weight = adam ? r[5] * weight - r[6] * moving / (std::sqrt(state[2].values[i]) / r[7] + r[8])
                    : weight - r[4] * total - r[5] * moving;
    }
  }
  for (size_t i = 0; i < state.size(); ++i) {
    CheckNear({dims, Ok(session.ReadVariable(std::to_string(i))).ToDoubles()}, state[i], tolerance);
  }
}

TEST_CASE("the activations' gradients agree with differences") {
  OpTrial trial;
  Array x = trial.Noise({301});
  for (double& value : x.values) value *= 16;
  const Array dy = trial.Noise(x.dims);
  const auto check = [&](const std::string& op, const Attributes& attributes, double (*f)(double)) {
    const auto forward = [&](Arrays at) {
      std::ranges::transform(at[0].values, at[0].values.begin(), f);
      return at[0];
    };
    CheckNear(trial.Run(op, {x}, 1, attributes, 1e-6)[0], forward({x}), 1e-15);
    trial.CheckGradients(forward, {x}, dy,
                         trial.Run("ai.greenroom." + op + "Grad", {dy, x}, 1, attributes));
  };
  check("Relu", {}, [](double v) { return std::max(v, 0.0); });
  check("Gelu", {}, [](double v) { return v * std::erfc(-v / std::sqrt(2)) / 2; });
  check("Gelu", {{"approximate", "tanh"}}, [](double v) {
    return v * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
  });
}

TEST_CASE("Log1p and Expm1 are accurate near zero and right at the ends") {
  OpTrial trial;
  for (const double x : {-HUGE_VAL, -200.0, -1.0, -0.75, -0x1p-30, 0.0, 0x1p-12, 0.5, 80.0,
                         HUGE_VAL, std::nan("")}) {
    CheckNear(trial.Run("ai.greenroom.Log1p", {Array{{1}, {x}}}, 1, {}, 5e-7)[0],
              {{1}, {std::log1p(x)}}, 0);
    CheckNear(trial.Run("ai.greenroom.Expm1", {Array{{1}, {x}}}, 1, {}, 5e-7)[0],
              {{1}, {std::expm1(x)}}, 0);
  }
}

TEST_CASE("scatters apply their updates in order, and TopK is stable") {
  OpTrial trial;
  const Array data{{2, 3}, {1, 2, 3, 4, 5, 6}};
  const Array indices{{2, 2}, {0, -3, 1, 2}, true};
  const Array updates{{2, 2}, {7, 8, 9, 2}};
  const auto elements = [&](const std::string& reduction) {
    return trial
        .Run("ScatterElements", {data, indices, updates}, 1,
             {{"axis", 1}, {"reduction", reduction}})[0]
        .values;
  };
  CHECK(elements("none") == Numbers{8, 2, 3, 4, 9, 2});
  CHECK(elements("mul") == Numbers{56, 2, 3, 4, 45, 12});
  CHECK(elements("min") == Numbers{1, 2, 3, 4, 5, 2});
  CHECK(trial
            .Run("ScatterND", {data, Array{{2, 1}, {1, -1}, true}, data}, 1,
                 {{"reduction", "add"}})[0]
            .values == Numbers{1, 2, 3, 9, 12, 15});
  Fails(trial.Try("ScatterElements", {data, indices, updates}, 1, {}, DType::kFloat32),
        StatusCode::kFailed, {"index -3"});

  const Array x{{1, 5}, {2, std::nan(""), 1, 2, 1}};
  CHECK(trial.Run("TopK", {x}, 2, {{"k", 4}})[1].values == Numbers{1, 0, 3, 2});
  CHECK(trial.Run("TopK", {x}, 2, {{"k", 3}, {"largest", 0}})[1].values == Numbers{2, 4, 0});
}

TEST_CASE("sums over a batch have the same bits with any number of threads") {
  OpTrial trial;
  const auto same = [&](const std::string& op, const OpTrial::Inputs& inputs, size_t outputs,
                        const Attributes& attributes) {
    const Arrays threaded = Ok(trial.Try(op, inputs, outputs, attributes, DType::kFloat32));
    const Arrays serial =
        Ok(trial.Try(op, inputs, outputs, attributes, DType::kFloat32, /*threaded=*/false));
    for (size_t i = 0; i < outputs; ++i) CheckNear(threaded[i], serial[i], 0);
  };
  const Array x = trial.Noise({8, 24, 400});
  const Array rows = trial.Noise({8, 24, 1});
  same("ai.greenroom.LayerNormGrad", {x, x, std::nullopt, rows, rows}, 3, {});
  same("ai.greenroom.ConvWeightGrad", {x, x}, 1, {{"kernel_shape", Dims{1}}});
  same("MatMul", {x, trial.Noise({400, 70})}, 1, {});
}

TEST_CASE("training ops name what is wrong with their arguments") {
  OpTrial trial;
  const auto refused = [&](const std::string& op, const OpTrial::Inputs& inputs,
                           const Attributes& attributes, std::string_view why) {
    Fails(trial.Try("ai.greenroom." + op, inputs, 1, attributes, DType::kFloat32),
          StatusCode::kInvalidArgument, {why});
  };
  const Array x{{2, 3}};
  const Array q{{1, 2, 3, 4}};
  refused("BatchNormTraining", {x, Array{{2}}}, {}, "the shape [3]");
  refused("LayerNormGrad", {x, x}, {}, "input 3 is missing");
  refused("Attention", {q, q, Array{{1, 2, 4, 4}}}, {}, "do not fit each other");
  refused("Attention", {q, q, q, x}, {}, "a mask of [2, 3]");
  refused("Attention", {q, q, q}, {{"ratio", 0.5F}}, "needs a key");
  refused("CrossEntropy", {x, Array{{2}}}, {}, "must be integers");
  refused("EmbeddingGrad", {x, Key()}, {}, "rows is 0");
  refused("Dropout", {x, Key()}, {{"ratio", std::nanf("")}}, "ratio is");
  refused("RandomUniform", {Key()}, {{"stream", -1}}, "32 bits");
  refused("MomentumUpdate", {x, x, x, Array{{6}}}, {}, "neither a variable");
  const Array no_keys{{1, 2, 0, 4}};
  CheckNear(trial.Run("ai.greenroom.Attention", {q, no_keys, no_keys}, 1)[0], q, 0);
}

}  // namespace
}  // namespace greenroom::test
