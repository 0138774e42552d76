// Convolutions, pools, their gradients and matrix products, against plain loops in float64.

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <numeric>

#include "graph/graph_builder.h"
#include "tests/support/op_trial.h"

namespace greenroom::test {
namespace {

struct Slide {
  Dims input;
  Dims kernel;
  Dims strides = Dims(kernel.size(), 1);
  Dims pads = Dims(2 * kernel.size(), 0);
  Dims dilations = Dims(kernel.size(), 1);

  Attributes With(Attributes more) const {
    more.insert(
        {{"kernel_shape", kernel}, {"strides", strides}, {"pads", pads}, {"dilations", dilations}});
    return more;
  }

  // Calls `visit(tap, position, in_padding)` for the taps of the window `out` that fall inside the
  // padded input. Each index starts with a batch and a channel.
  template <class Visitor>
  void ForEachTap(const Dims& out, const Visitor& visit) const {
    Dims at = out;
    ForEachIndex(kernel, [&](const Dims& tap) {
      bool in_padding = false;
      for (size_t i = 0; i < tap.size(); ++i) {
        at[i + 2] = out[i + 2] * strides[i] - pads[i] + tap[i] * dilations[i];
        if (at[i + 2] >= input[i + 2] + pads[i + tap.size()]) return;
        in_padding |= at[i + 2] < 0 || at[i + 2] >= input[i + 2];
      }
      visit(tap, at, in_padding);
    });
  }
};

Array Convolve(const Slide& slide, const Array& x, const Array& w, const Dims& output) {
  Array y{output};
  const std::int64_t per_group = w.dims[0] / (x.dims[1] / w.dims[1]);
  const std::int64_t plane = std::ssize(x.values) / x.dims[0] / x.dims[1];
  const std::int64_t taps = ElementCount(slide.kernel);
  const std::int64_t windows = std::ssize(y.values) / output[0] / output[1];
  Dims positions = output;
  positions[1] = 1;
  const Layout x_layout = Layout::Dense(x.dims);
  std::int64_t window = 0;
  ForEachIndex(positions, [&](const Dims& out) {
    std::int64_t tap = -1;
    slide.ForEachTap(out, [&](const Dims& /*tap*/, const Dims& at, bool in_padding) {
      ++tap;
      if (in_padding) return;
      const double* const pixel = &x.values[std::inner_product(
          at.begin(), at.end(), x_layout.strides.begin(), std::int64_t{0})];
      for (std::int64_t o = 0; o < w.dims[0]; ++o) {
        double sum = 0;
        for (std::int64_t i = 0; i < w.dims[1]; ++i) {
          sum += pixel[(o / per_group * w.dims[1] + i) * plane] *
                 w.values[(o * w.dims[1] + i) * taps + tap];
        }
        y.values[(out[0] * output[1] + o) * windows + window % windows] += sum;
      }
    });
    ++window;
  });
  return y;
}

TEST_CASE("a convolution and its gradients agree with plain loops and differences") {
  OpTrial trial(GENERATE(false, true));
  struct Case {
    Slide slide;
    std::int64_t outputs;
    std::int64_t group = 1;
  };
  const Case cases[] = {
      {{{2, 3, 11}, {4}, {3}, {2, 1}, {2}}, 5},
      {{{3, 3, 13, 12}, {7, 7}, {2, 2}, {3, 3, 3, 3}}, 9},
      {{{2, 6, 6, 7}, {2, 3}, {2, 1}, {0, 4, 1, 0}, {1, 2}}, 4, 2},
      {{{2, 70, 7, 6}, {3, 3}, {2, 2}, {1, 1, 1, 1}}, 70, 70},
      {{{2, 3, 5, 5}, {3, 3}}, 6, 3},
      {{{2, 5, 4, 3, 5}, {2, 3, 2}, {1, 2, 2}, {1, 1, 0, 0, 1, 1}}, 7},
      {{{1, 60, 3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 0, 1, 0, 1, 0}}, 3},
      // Blocks of one row of taps, of one tap, and of some channels; taps that read only padding.
      {{{2, 50, 3, 4}, {3, 3}, {1, 1}, {1, 1, 1, 1}}, 101},
      {{{3, 400, 1, 2}, {3, 3}, {1, 1}, {1, 1, 1, 1}}, 7},
      // Chunks of the batch, each of several blocks.
      {{{5, 2, 21, 22}, {1, 2}}, 3},
      {{{5, 2, 21, 22}, {1, 2}}, 2, 2},
      // Winograd's tiles, with odd edges, and with several blocks of channels.
      {{{4, 33, 7, 7}, {3, 3}, {1, 1}, {1, 0, 1, 3}}, 35},
      {{{4, 67, 6, 8}, {3, 3}, {1, 1}, {1, 1, 1, 1}}, 66},
  };
  for (const auto& [slide, outputs, group] : cases) {
    INFO(ToString(slide.input) << " by " << ToString(slide.kernel) << " in " << group);
    Dims weights = {outputs, slide.input[1] / group};
    weights.insert(weights.end(), slide.kernel.begin(), slide.kernel.end());
    const Array x = trial.Noise(slide.input);
    const Array w = trial.Noise(weights);
    const Attributes attributes = slide.With({{"group", group}});
    const Array y = trial.Run("Conv", {x, w}, 1, attributes)[0];
    CheckNear(y, Convolve(slide, x, w, y.dims), 1e-13);
    const Array dy = trial.Noise(y.dims);
    trial.CheckGradients([&](const Arrays& at) { return Convolve(slide, at[0], at[1], y.dims); },
                         {x, w}, dy,
                         {trial.Run("ai.greenroom.ConvInputGrad", {dy, w}, 1,
                                    slide.With({{"group", group}, {"input_shape", x.dims}}))[0],
                          trial.Run("ai.greenroom.ConvWeightGrad", {dy, x}, 1, attributes)[0]});
  }
}

TEST_CASE("Winograd's method over several slabs agrees with packed weights, with an epilogue") {
  OpTrial trial;
  const auto noise = [&](const Dims& dims) {
    const Array array = trial.Noise(dims);
    return Floats(dims, {array.values.begin(), array.values.end()});
  };
  const std::vector<Tensor> fed = {noise({3, 500, 8, 8}), noise({70, 500, 3, 3}),
                                   noise({3, 70, 8, 8})};
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, fed[0].dims());
  const auto w = g.Input("w", DType::kFloat32, fed[1].dims());
  const auto residual = g.Input("residual", DType::kFloat32, fed[2].dims());
  const auto bias = g.Constant(noise({70}));
  for (const bool constant : {false, true}) {
    const auto y =
        g.Op("Conv", {x, constant ? g.Constant(fed[1]) : w, bias}, {{"pads", Dims(4, 1)}});
    g.Output(constant ? "packed" : "tiled", g.Op("Relu", {g.Op("Add", {y, residual})}));
  }
  Session session = Ok(trial.engine().Compile(Ok(g.Build())));
  CHECK(session.Describe().find("winograd") != std::string::npos);
  const std::vector<Tensor> y = Ok(session.Run(fed));
  CheckNear({y[0].dims(), y[0].ToDoubles()}, {y[1].dims(), y[1].ToDoubles()}, 1e-5);
}

TEST_CASE("a transposed convolution gives the same in float64 as in float32") {
  OpTrial trial;
  trial.Run("ConvTranspose",
            {trial.Noise({2, 4, 3, 4}), trial.Noise({4, 3, 3, 2}), trial.Noise({6})}, 1,
            {{"group", 2},
             {"strides", Dims{2, 3}},
             {"pads", Dims{1, 0, 0, 1}},
             {"output_padding", Dims{1, 2}}});
}

TEST_CASE("pools and their gradients agree with plain loops and differences") {
  OpTrial trial(GENERATE(false, true));
  const Slide slides[] = {{{2, 19, 7, 8}, {3, 3}, {2, 2}, {1, 1, 1, 1}},
                          {{1, 131, 10}, {3}, {2}, {1, 0}, {2}},
                          {{2, 3, 4, 5, 6}, {2, 3, 2}, {3, 1, 3}, {0, 1, 1, 1, 0, 0}}};
  for (const Slide& slide : slides) {
    for (const int kind : {0, 1, 2, 3, 4, 5}) {
      INFO(ToString(slide.input) << ", kind " << kind);
      const bool largest = kind < 2;
      const bool counts_padding = kind >= 4;
      Attributes attributes = slide.With({{"ceil_mode", kind % 2}});
      if (counts_padding) attributes["count_include_pad"] = 1;
      const Array x = trial.Noise(slide.input);
      const Array y = trial.Run(largest ? "MaxPool" : "AveragePool", {x}, 1, attributes)[0];
      const auto pool = [&](const Arrays& in) {
        Array pooled{y.dims};
        ForEachIndex(y.dims, [&](const Dims& out) {
          double total = largest ? -HUGE_VAL : 0;
          int count = 0;
          slide.ForEachTap(out, [&](const Dims& /*tap*/, const Dims& at, bool in_padding) {
            count += counts_padding || !in_padding ? 1 : 0;
            if (!in_padding) total = largest ? std::max(total, in[0].At(at)) : total + in[0].At(at);
          });
          pooled.At(out) = largest ? total : total / count;
        });
        return pooled;
      };
      CheckNear(y, pool({x}), 1e-14);
      const Array dy = trial.Noise(y.dims);
      if (!largest) attributes["input_shape"] = x.dims;
      trial.CheckGradients(pool, {x}, dy,
                           largest
                               ? trial.Run("ai.greenroom.MaxPoolGrad", {dy, x}, 1, attributes)
                               : trial.Run("ai.greenroom.AveragePoolGrad", {dy}, 1, attributes));
    }
  }
}

TEST_CASE("a window's maximum is its first, or its last NaN") {
  OpTrial trial;
  const double nan = std::nan("");
  const Array x{{1, 1, 9}, {1, 2, 2, nan, nan, 9, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL}};
  const Attributes window = {{"kernel_shape", Dims{3}}, {"strides", Dims{3}}};
  CheckNear(trial.Run("MaxPool", {x}, 1, window)[0], {{1, 1, 3}, {2, nan, -HUGE_VAL}}, 0);
  CHECK(trial.Run("ai.greenroom.MaxPoolIndices", {x}, 1, window)[0].values == Numbers{1, 4, 6});
  CHECK(trial.Run("ai.greenroom.MaxPoolGrad", {Array{{1, 1, 3}, {5, 6, 7}}, x}, 1, window)[0]
            .values == Numbers{0, 5, 0, 0, 6, 0, 7, 0, 0});
}

Array Multiply(const Array& a, const Array& b) {
  const std::int64_t depth = b.dims[0];
  const std::int64_t columns = b.dims[1];
  Dims dims = a.dims;
  dims.back() = columns;
  Array c{dims};
  for (std::int64_t i = 0; i < std::ssize(a.values); ++i) {
    for (std::int64_t j = 0; j < columns; ++j) {
      c.values[i / depth * columns + j] += a.values[i] * b.values[i % depth * columns + j];
    }
  }
  return c;
}

TEST_CASE("products of changing operands are right across every kind of block edge") {
  OpTrial trial(GENERATE(false, true));
  const std::pair<Dims, std::int64_t> cases[] = {
      {{1, 1}, 1},    {{32, 64}, 64},  {{8, 5}, 17},    {{3, 7, 9}, 33}, {{2, 300}, 130},
      {{203, 47}, 9}, {{17, 350}, 41}, {{13, 20}, 803}, {{530, 520}, 8}, {{400, 200}, 1}};
  for (const auto& [dims, columns] : cases) {
    const Array a = trial.Noise(dims);
    const Array b = trial.Noise({dims.back(), columns});
    const Array expected = Multiply(a, b);
    for (int layouts = 0; layouts < 2; ++layouts) {
      CheckNear(trial.Run("MatMul", {a, b}, 1)[0], expected, 1e-13);
    }
  }
}

TEST_CASE("a fused epilogue gives the bits of separate kernels, and keeps NaN") {
  OpTrial trial;
  const bool convolves = GENERATE(false, true);
  const std::int64_t depth = GENERATE(20, 200);
  const std::int64_t columns = GENERATE(24, 400);
  const Dims tail = convolves ? Dims{1} : Dims{};
  const auto shaped = [&](Dims dims) {
    dims.insert(dims.end(), tail.begin(), tail.end());
    return dims;
  };
  GraphBuilder g;
  std::vector<Tensor> fed;
  const auto input = [&](const Dims& dims) {
    const Array noise = trial.Noise(dims);
    fed.push_back(Floats(dims, {noise.values.begin(), noise.values.end()}));
    return g.Input(std::to_string(fed.size()), DType::kFloat32, dims);
  };
  const auto x = input(shaped({27, depth}));
  const auto w = input(shaped({columns, depth}));
  const auto bias = input({columns});
  const auto product =
      convolves ? g.Op("Conv", {x, w, bias}) : g.Op("Gemm", {x, w, bias}, {{"transB", 1}});
  const auto gate = g.Op("Abs", {input(shaped({27, columns}))});
  const auto gated = g.Op("ai.greenroom.GeluGrad", {g.Op("Relu", {product}), gate});
  g.Output("y", g.Op("Tanh", {g.Op("Sub", {input(shaped({27, columns})), gated})}));
  fed[0].data<float>()[0] = std::nanf("");

  Session fused = Ok(trial.engine().Compile(Ok(g.Build())));
  Session apart = Ok(trial.engine().Compile(Ok(g.Build()), {.fusion = false}));
  CHECK(fused.Describe().find("+Relu+GeluGrad+Sub+Tanh") != std::string::npos);
  const Tensor y = Ok(fused.Run(fed))[0];
  const Numbers values = y.ToDoubles();
  CHECK(std::ranges::count_if(values, [](double v) { return std::isnan(v); }) == columns);
  // A bias joins a sum of several blocks at its start.
  CheckNear({y.dims(), values}, {y.dims(), Ok(apart.Run(fed))[0].ToDoubles()},
            depth < 100 ? 0 : 1e-5);
}

TEST_CASE("window gradients refuse shapes that do not fit, and take an empty batch") {
  OpTrial trial;
  const auto refused = [&](const std::string& op, const OpTrial::Inputs& inputs,
                           const Attributes& attributes, std::string_view why) {
    Fails(trial.Try("ai.greenroom." + op, inputs, 1, attributes, DType::kFloat32),
          StatusCode::kInvalidArgument, {why});
  };
  const Array dy{{1, 2, 4}};
  const Array w{{2, 3, 2}};
  refused("ConvInputGrad", {dy, w}, {}, "input_shape");
  refused("ConvInputGrad", {dy, w}, {{"input_shape", Dims{1, 3, 9}}}, "the output is [1, 2, 8]");
  refused("ConvInputGrad", {dy, w}, {{"input_shape", Dims{1, 4, 5}}}, "do not fit");
  refused("ConvWeightGrad", {dy, Array{{1, 3, 5}}}, {{"kernel_shape", Dims{2}}, {"group", 0}},
          "0 groups");
  refused("ConvWeightGrad", {dy, Array{{1, 3, 5}}}, {{"kernel_shape", Dims{2, 2}}}, "do not fit");
  refused("MaxPoolGrad", {dy, Array{{1, 2, 4}}}, {{"kernel_shape", Dims{2}}}, "the gradient is");
  CHECK(trial
            .Run("ai.greenroom.ConvWeightGrad", {Array{{0, 2, 4}}, Array{{0, 3, 5}}}, 1,
                 {{"kernel_shape", Dims{2}}})[0]
            .values == w.values);
}

}  // namespace
}  // namespace greenroom::test
