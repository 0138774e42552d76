// Whole models on the emulated runtime, against the CPU.

#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "session/files.h"
#include "tests/conformance/small_trainer.h"
#include "tests/cuda/emulated_engine.h"
#include "tests/support/op_trial.h"
#include "tests/support/random_graph.h"

namespace greenroom::test {
namespace {

using cuda::EmulatedGpus;

struct Case {
  explicit Case(const std::string& name)
      : model(Ok(LoadModel(Format("tests/models/{}/model.onnx", name)))) {
    for (size_t i = 0; i < model.inputs().size(); ++i) {
      inputs.push_back(
          Ok(LoadTensor(Format("tests/models/{}/test_data_set_0/input_{}.pb", name, i))));
    }
    on_cpu = Run(Ok(Ok(Engine::Create()).Compile(model)), 1);
  }

  // Every step must give the same bits: the first launches plainly, the second captures, and the
  // third replays.
  Numbers Run(Session session, int steps) const {
    INFO(session.Describe());
    REQUIRE(session.Describe().find("Left to the host") == std::string::npos);
    Numbers first = Ok(session.Run(inputs))[0].ToDoubles();
    for (int step = 1; step < steps; ++step)
      REQUIRE(Ok(session.Run(inputs))[0].ToDoubles() == first);
    return first;
  }

  double Error(const Numbers& actual) const {
    double difference = 0;
    double size = 0;
    for (size_t i = 0; i < on_cpu.size(); ++i) {
      difference = std::hypot(difference, actual.at(i) - on_cpu[i]);
      size = std::hypot(size, on_cpu[i]);
    }
    return difference / size;
  }

  Model model;
  std::vector<Tensor> inputs;
  Numbers on_cpu;
};

std::string AnyModel() { return GENERATE("resnet", "mobilenet", "bert", "gpt2", "vit"); }

TEST_CASE("the reference models run wholly on the device, and give the CPU's results") {
  const std::string name = AnyModel() + GENERATE("-dynamo", "-torchscript");
  CAPTURE(name);
  const Case subject(name);
  const EmulatedGpus gpus({.virtual_memory = GENERATE(true, false)});
  const Engine engine = EmulatedEngine(gpus);
  const auto run = [&](const CompileOptions& options) {
    return subject.Run(Ok(engine.Compile(subject.model, options)), 3);
  };
  const Numbers fused = run({.device = "cuda", .cuda_graphs = true});
  CHECK(subject.Error(fused) < 1e-5);
  CHECK(run({.device = "cuda", .granularity = Granularity::kKernel}) == fused);
  CHECK(subject.Error(run({.device = "cuda", .fusion = false})) < 1e-5);
}

TEST_CASE("no bit changes under 100 seeds of delays") {
  const std::string name = AnyModel() + "-dynamo";
  const Case subject(name);
  Numbers first;
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    CAPTURE(name, seed);
    const EmulatedGpus gpus({.delay_seed = seed, .granularity = 1 << 16});
    const Numbers result = subject.Run(
        Ok(EmulatedEngine(gpus).Compile(subject.model, {.device = "cuda", .cuda_graphs = true})),
        2);
    if (seed == 1) first = result;
    REQUIRE(result == first);
  }
  CHECK(subject.Error(first) < 1e-5);
}

TEST_CASE("no bit of a training run changes with delays, or with the size of a segment") {
  Numbers first;
  for (std::uint64_t seed = 1; seed <= 12; ++seed) {
    CAPTURE(seed);
    const EmulatedGpus gpus({.delay_seed = seed, .granularity = 1 << 16});
    const Granularity granularity = seed % 4 == 0 ? Granularity::kKernel : Granularity::kSegment;
    const Numbers state =
        TrainSmallModel(EmulatedEngine(gpus),
                        {.device = "cuda", .granularity = granularity, .cuda_graphs = true})
            .state;
    if (seed == 1) first = state;
    REQUIRE(state == first);
    if (granularity == Granularity::kSegment) CHECK(gpus.counters().graph_launches > 0);
  }
}

TEST_CASE("the reference models train from their files as on the CPU") {
  const std::string name = AnyModel() + GENERATE("-dynamo", "-torchscript");
  CAPTURE(name);
  const Case subject(name);
  const std::vector<std::string> names = WeightNames(subject.model);
  GraphBuilder g = Ok(GraphBuilder::Import(subject.model, {.variables = names}));
  std::vector<GraphBuilder::Ref> weights(names.size());
  for (size_t i = 0; i < names.size(); ++i) weights[i] = Ok(g.Find(names[i]));
  const auto y = Ok(g.Find(subject.model.output_names()[0]));
  const auto loss = g.Op("ReduceMean", {g.Op("Softplus", {y})});
  g.Output("loss", loss);
  const Optimizer optimizer{.epsilon = 1e-3, .max_gradient_norm = 1, .accumulation_steps = 2};
  g.Output("norm", Ok(g.Minimize(loss, weights, g.Constant(Tensor::Scalar(1e-3)), optimizer)));
  const Model step = Ok(g.Build());

  const EmulatedGpus gpus;
  Session device = Ok(EmulatedEngine(gpus).Compile(step, {.device = "cuda", .cuda_graphs = true}));
  Session host = Ok(Ok(Engine::Create()).Compile(step));
  Numbers losses;
  for (int i = 0; i < 3; ++i) {
    const std::vector<Tensor> actual = Ok(device.Run(subject.inputs));
    const std::vector<Tensor> expected = Ok(host.Run(subject.inputs));
    for (size_t j = 0; j < expected.size(); ++j)
      CheckNear({{}, actual[j].ToDoubles()}, {{}, expected[j].ToDoubles()}, 1e-3);
    losses.push_back(actual[0].ToDoubles()[0]);
  }
  CHECK(losses[1] == losses[0]);
  CHECK(losses[2] < losses[0]);
}

TEST_CASE("quantised ops and storage types give the CPU's results") {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {3, 300});
  const auto scale = g.Constant(Tensor::Scalar(0.25));
  const auto zero = g.Constant(Tensor::Scalar(131, DType::kUint8));
  const auto q = g.Op("QuantizeLinear", {x, scale, zero});
  g.Output("back", g.Op("DequantizeLinear", {q, scale, zero}));
  g.Output("product", g.Op("MatMulInteger", {q, g.Op("Transpose", {q}), zero}));
  const auto nibbles = g.Op("Cast", {q}, {{"to", static_cast<std::int64_t>(DType::kInt4)}});
  g.Output("moved", g.Op("Concat", {nibbles, nibbles}, {{"axis", 1}}));
  const auto bits = g.Op("BitCast", {x}, {{"to", static_cast<std::int64_t>(DType::kInt32)}});
  const auto three = g.Constant(Tensor::Scalar(3, DType::kInt32));
  g.Output("shifted", g.Op("BitShift", {bits, three}, {{"direction", std::string("RIGHT")}}));
  const auto bytes = [&](const Dims& dims) {
    std::vector<std::uint8_t> codes(ElementCount(dims));
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint8_t>(i * 37 % 251);
    return g.Constant(Ok(Tensor::From(dims, codes)));
  };
  g.Output("weighted", g.Op("MatMulInteger", {q, bytes({300, 70}), zero, zero}));
  g.Output("blocks", g.Op("com.microsoft.MatMulNBits",
                          {x, bytes({70, 10, 16}), g.Constant(Filled({70, 10}, 0.5))},
                          {{"K", 300}, {"N", 70}, {"block_size", 32}}));
  const Model model = Ok(g.Build());

  std::vector<float> values(900);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i) / 8 - 50;
  const Tensor input = Ok(Tensor::From({3, 300}, values));
  const EmulatedGpus gpus;
  const auto actual = Ok(Ok(EmulatedEngine(gpus).Compile(model, {.device = "cuda"})).Run({input}));
  const auto expected = Ok(Ok(Ok(Engine::Create()).Compile(model)).Run({input}));
  for (size_t i = 0; i < expected.size(); ++i)
    CHECK(actual[i].ToDoubles() == expected[i].ToDoubles());
}

TEST_CASE("a decoder keeps its weights small, and its cache as state") {
  constexpr std::int64_t kWidth = 192;
  constexpr std::int64_t kLayers = 12;
  const auto number = [](std::int64_t value) {
    return Ok(Tensor::From({1}, std::vector{static_cast<std::int32_t>(value)}));
  };
  GraphBuilder g;
  auto x = g.Input("x", DType::kFloat32, {1, 1, kWidth});
  for (std::int64_t layer = 0; layer < kLayers; ++layer) {
    std::vector<std::uint8_t> codes(kWidth * kWidth / 2);
    for (size_t i = 0; i < codes.size(); ++i)
      codes[i] = static_cast<std::uint8_t>(i * (layer + 3) % 251);
    x = g.Op("com.microsoft.MatMulNBits",
             {x, g.Constant(Ok(Tensor::From({kWidth, 6, 16}, codes))),
              g.Constant(Filled({kWidth, 6}, 0.015F))},
             {{"K", kWidth}, {"N", kWidth}, {"block_size", 32}});
  }
  const auto past = [&](const char* name) {
    return g.Input(name, DType::kFloat32, {1, 1, InputSpec::kUnknown, 32}, {"", "", "past", ""});
  };
  const auto last = g.Input("last", DType::kInt32, {1});
  const auto results =
      g.OpWithOutputs("com.microsoft.GroupQueryAttention",
                      {x, {}, {}, past("k"), past("v"), last, g.Input("total", DType::kInt32, {1})},
                      3, {{"num_heads", 4}, {"kv_num_heads", 1}});
  for (size_t i = 0; const char* const name : {"y", "keys", "values"}) g.Output(name, results[i++]);
  const Model model = Ok(g.Build());

  const EmulatedGpus gpus;
  CompileOptions options = {.state = {{"keys", "k"}, {"values", "v"}}};
  Session host = Ok(Ok(Engine::Create()).Compile(model, options));
  options.device = "cuda";
  Session device = Ok(EmulatedEngine(gpus).Compile(model, options));
  for (std::int64_t token = 0; token < 4; ++token) {
    const std::vector<Tensor> inputs = {
        Filled({1, 1, kWidth}, 0.25F * static_cast<float>(token + 1)), number(token),
        number(token + 1)};
    const Tensor expected = Ok(host.Run(inputs))[0];
    CheckNear({expected.dims(), Ok(device.Run(inputs))[0].ToDoubles()},
              {expected.dims(), expected.ToDoubles()}, 1e-4);
  }
  CHECK(device.stats().peak_bytes < Bytes(kLayers * kWidth * kWidth * sizeof(float) / 2));
}

TEST_CASE("TF32 is used only on request") {
  const Case subject(GENERATE("resnet-dynamo", "bert-dynamo"));
  const EmulatedGpus gpus;
  const Engine engine = EmulatedEngine(gpus, {.allow_tf32 = true});
  const double error =
      subject.Error(subject.Run(Ok(engine.Compile(subject.model, {.device = "cuda"})), 1));
  CHECK(error > 1e-5);
  CHECK(error < 2e-2);
}

TEST_CASE("random graphs give the serial interpreter's bits") {
  for (unsigned seed = 1; seed <= 40; ++seed) {
    CAPTURE(seed);
    const EmulatedGpus gpus({.delay_seed = seed, .granularity = 1 << 16});
    RandomGraph graph(seed, /*large=*/seed % 20 == 0, /*with_variables=*/true);
    const Granularity granularity = seed % 3 == 0 ? Granularity::kKernel : Granularity::kSegment;
    Session session = Ok(EmulatedEngine(gpus, {.log_level = LogLevel::kOff})
                             .Compile(graph.Build(), {.device = "cuda",
                                                      .granularity = granularity,
                                                      .fusion = seed % 2 == 0,
                                                      .cuda_graphs = true}));
    for (int step = 0; step < 3; ++step) {
      const std::vector<Tensor> inputs = graph.NewInputs();
      REQUIRE(Same(Ok(session.Run(inputs)), graph.Interpret(inputs)));
    }
  }
}

}  // namespace
}  // namespace greenroom::test
