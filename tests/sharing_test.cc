// Memory that tensors, the caller and a session's graphs share, seen through the public API.

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <thread>

#include "tests/support/graphs.h"
#include "tests/support/random_graph.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

constexpr std::int64_t kCount = 4096;
constexpr Bytes kSize(kCount * sizeof(float));
using Ref = GraphBuilder::Ref;

Ref Scaled(GraphBuilder& g, Ref x, double factor, const std::string& name = "") {
  return g.Op("Mul", {x, g.Constant(Tensor::Scalar(factor))}, {}, name);
}

// Adds up any number of inputs in one kernel.
CustomOp Sum() {
  return {.name = "Sum", .prepare = [](const std::vector<TensorType>& inputs, const Attributes&) {
            return CustomKernel{{inputs[0]}, {}, [](const CustomLaunch& launch) {
                                  auto* const sums = static_cast<float*>(launch.outputs[0]);
                                  for (const void* input : launch.inputs) {
                                    for (std::int64_t i = 0; i < kCount; ++i)
                                      sums[i] = (input == launch.inputs[0] ? 0 : sums[i]) +
                                                static_cast<const float*>(input)[i];
                                  }
                                  return Status();
                                }};
          }};
}

TEST_CASE("a chain of elementwise kernels runs in its output, and leaves its input alone") {
  Session session = Ok(Ok(Engine::Create()).Compile(Chain(5, kCount), {.fusion = false}));
  const Tensor x = Filled({kCount}, 1);
  const std::vector<Tensor> first = Ok(session.Run({x}));
  CHECK(session.stats().peak_bytes == kSize);
  CHECK(AllAre(Ok(session.Run({Filled({kCount}, 2)})), 12));
  CHECK(AllAre(first, 6));
  CHECK(AllAre({x}, 1));
}

TEST_CASE("the predicted peak is the measured one") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    RandomGraph graph(seed, /*large=*/seed % 6 == 0, /*with_variables=*/seed % 2 == 0);
    Session session = Ok(Ok(Engine::Create({.threads = 2})).Compile(graph.Build()));
    Ok(session.Run(graph.NewInputs(), {.steps = 2}));
    CHECK(session.stats().peak_bytes == session.stats().planned_bytes);
  }
}

TEST_CASE("outputs go into the caller's buffers, whichever they are on each run") {
  Rig rig{.accelerator = GENERATE(false, true)};
  const Engine engine = RiggedEngine(rig, {});
  const std::string device = rig.accelerator ? "rigged" : "cpu";
  Session session = Ok(engine.Compile(Chain(3, kCount), {.device = device, .fusion = false}));
  const Tensor x = Filled({kCount}, 1);
  for (int run = 0; run < 2; ++run) {
    const Tensor buffer = Filled({kCount}, 0);
    CHECK(Ok(session.Run({x}, {.outputs = {buffer}}))[0].data() == buffer.data());
    CHECK(AllAre({buffer}, 4));
  }
  CHECK(StatsOf(engine).peak_in_use.empty());

  const Tensor wide = Filled({2 * kCount}, 0);
  Ok(session.Run({x}, {.outputs = {wide.View({{kCount}, {-2}, 2 * kCount - 1})}}));
  CHECK(AllAre({wide.View({{kCount}, {2}, 1})}, 4));
  CHECK(AllAre({wide.View({{kCount}, {2}, 0})}, 0));
  const Tensor odd(DType::kFloat32, Layout::Dense({kCount}),
                   {std::make_shared<Tensor>(wide), wide.data<char>() + 1});
  Ok(session.Run({x}, {.outputs = {odd}}));
  CHECK(AllAre(Ok(session.Run({odd})), 16));
  Ok(session.Run({x}, {.outputs = {x}}));
  CHECK(AllAre({x}, 4));

  Fails(session.Run({x}, {.outputs = {wide}}), StatusCode::kInvalidArgument,
        {"output \"y\" is float32[8192]"});
  Fails(session.Run({x}, {.outputs = {x, x}}), StatusCode::kInvalidArgument, {"1 outputs"});
  Fails(session.Run({x}, {.outputs = {wide.View({{kCount}, {0}})}}), StatusCode::kInvalidArgument,
        {"repeats"});
  rig.before_kernel = [](const std::string&) { return Status(StatusCode::kFailed, "rigged"); };
  Fails(session.Run({x}, {.outputs = {Filled({kCount}, 0)}}), StatusCode::kFailed, {"rigged"});
  rig.before_kernel = nullptr;
  CHECK(AllAre(Ok(session.Run({x})), 16));
  CHECK(StatsOf(engine).in_use.empty());
}

TEST_CASE("a donated input becomes the output, unless another input is the same memory") {
  GraphBuilder g;
  const Ref state = g.Input("state", DType::kFloat32, {kCount});
  g.Output("next", g.Op("Add", {Scaled(g, state, 2), g.Input("x", DType::kFloat32, {kCount})}));
  const Engine engine = Ok(Engine::Create());
  Session session =
      Ok(engine.Compile(Ok(g.Build()), {.fusion = false, .donated_inputs = {"state"}}));
  const Tensor donated = Filled({kCount}, 1);
  const Tensor x = Filled({kCount}, 5);
  const std::vector<Tensor> outputs = Ok(session.Run({donated, x}));
  CHECK(outputs[0].data() == donated.data());
  CHECK(AllAre(outputs, 7));
  CHECK(session.stats().transient_bytes.empty());
  CHECK(AllAre(Ok(session.Run({x, x})), 15));
  CHECK(AllAre({x}, 5));
  const Tensor buffer = Filled({kCount}, 0);
  Ok(session.Run({donated, x}, {.outputs = {buffer}}));
  CHECK(AllAre({buffer}, 19));
  Fails(session.Run({donated, x}, {.steps = 2}), StatusCode::kInvalidArgument,
        {"\"state\" is donated"});
  Fails(engine.Compile(Ok(g.Build()), {.donated_inputs = {"y"}}), StatusCode::kInvalidArgument,
        {"\"y\""});
}

TEST_CASE("random graphs keep their bits with donated inputs and the caller's buffers") {
  const Engine engine = Ok(Engine::Create({.threads = 2}));
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    RandomGraph graph(seed, /*large=*/seed % 10 == 0, /*with_variables=*/seed % 2 == 0);
    Session session = Ok(
        engine.Compile(graph.Build(), {.fusion = seed % 3 == 0, .donated_inputs = {"x0", "x1"}}));
    RunOptions options;
    for (int step = 0; step < 2; ++step) {
      const std::vector<Tensor> inputs = graph.NewInputs();
      const auto expected = graph.Interpret(inputs);
      REQUIRE(Same(Ok(session.Run(inputs, options)), expected));
      for (const TensorInfo& output : session.outputs())
        options.outputs.push_back(Ok(Tensor::Allocate(output.type)));
    }
  }
}

TEST_CASE("a Concat's parts are computed where they belong, and only a conflict costs a copy") {
  GraphBuilder g;
  const Ref x = g.Input("x", DType::kFloat32, {kCount});
  const Ref a = Scaled(g, x, 2);
  const Ref b = Scaled(g, x, 3);
  const bool conflict = GENERATE(false, true);
  g.Output("y", g.Op("Concat", {a, conflict ? a : Scaled(g, x, 4), b}, {{"axis", 0}}));
  Session session =
      Ok(Ok(Engine::Create())
             .Compile(Ok(g.Build()),
                      {.granularity = GENERATE(Granularity::kSegment, Granularity::kKernel)}));
  Numbers expected(kCount, 2);
  expected.resize(2 * kCount, conflict ? 2 : 4);
  expected.resize(3 * kCount, 3);
  CHECK(Ok(session.Run({Filled({kCount}, 1)}))[0].ToDoubles() == expected);
  CHECK(session.stats().kernels == 3);
  CHECK(session.stats().transient_bytes == kSize + kSize + kSize);
}

TEST_CASE("contiguous operands lie end to end between guards that the kernel may overwrite") {
  constexpr Bytes kGuard(100);
  Rig rig{.adjust_plan = [&](const Node& node, KernelPlan& plan) {
    if (node.name.starts_with("fused") && node.inputs.size() == 2)
      plan.contiguous = {{false, {0, 1}, kGuard}, {true, {0}, kGuard}};
  }};
  int launches = 0;
  rig.inspect_launch = [&](const std::string& node, const LaunchArgs& args) {
    if (!node.starts_with("fused") || args.inputs.size() != 2) return;
    launches += static_cast<int>(args.in<std::byte>(1) == args.in<std::byte>(0) + kSize.count());
    for (void* before : {args.inputs[0], args.outputs[0]})
      std::memset(static_cast<std::byte*>(before) - kGuard.count(), 0xff, kGuard.count());
    for (void* after : {args.inputs[1], args.outputs[0]})
      std::memset(static_cast<std::byte*>(after) + kSize.count(), 0xff, kGuard.count());
  };
  GraphBuilder g;
  const Ref x = g.Input("x", DType::kFloat32, {kCount});
  const Ref a = Scaled(g, x, 2);
  const Ref b = Scaled(g, x, 3);
  // The second wants them the other way round, and the third wants the caller's input.
  const Ref first = g.Op("Add", {a, b}, {}, "fused first");
  const Ref second = g.Op("Sub", {b, a}, {}, "fused second");
  g.Output("y",
           g.Op("Add", {x, g.Op("Mul", {first, g.Op("Add", {second, a})})}, {}, "fused third"));
  Session session = Ok(RiggedEngine(rig, {.threads = 1}).Compile(Ok(g.Build()), {.fusion = false}));
  CHECK(AllAre(Ok(session.Run({Filled({kCount}, 1)})), 16));
  CHECK(launches == 3);
}

TEST_CASE("accumulators are zero at each launch, and those that live together share one fill") {
  int zeroed = 0;
  Rig rig{.adjust_plan = [](const Node& node, KernelPlan& plan) {
    if (node.name == "accumulate") plan.accumulators = {0};
  }};
  rig.inspect_launch = [&](const std::string& node, const LaunchArgs& args) {
    if (node == "accumulate")
      zeroed +=
          static_cast<int>(std::count(args.out<float>(), args.out<float>() + kCount, 0) == kCount);
  };
  GraphBuilder g;
  const Ref x = g.Input("x", DType::kFloat32, {kCount});
  std::vector<Ref> terms;
  for (const double factor : {2, 3, 4}) terms.push_back(Scaled(g, x, factor, "accumulate"));
  g.Output("y", Scaled(g, g.Custom(Sum(), terms)[0], 2, "accumulate"));
  Session session = Ok(RiggedEngine(rig, {.threads = 1}).Compile(Ok(g.Build()), {.fusion = false}));
  CHECK(AllAre(Ok(session.Run({Filled({kCount}, 1)}, {.steps = 2})), 18));
  CHECK(zeroed == 8);
  CHECK(session.stats().kernels == 5 + 2);
}

TEST_CASE("parallel branches are run in turn when only that fits") {
  GraphBuilder g;
  const Ref x = g.Input("x", DType::kFloat32, {kCount});
  std::vector<Ref> ends;
  for (const double factor : {2, 3}) {
    Ref y = Scaled(g, x, factor);
    for (int i = 0; i < 3; ++i)
      y = g.Op("CumSum", {y, g.Constant(Tensor::Scalar(0, DType::kInt64))});
    ends.push_back(g.Op("ReduceMin", {y}));
  }
  g.Output("y", g.Op("Add", ends));
  Rig rig{.cost_factor = 1000, .adjust_plan = NeverInPlace};
  for (const bool tight : {false, true}) {
    const Bytes budget = tight ? Bytes(kSize.count() * 3) : Bytes::Unlimited();
    Session session =
        Ok(RiggedEngine(rig, {.threads = 2, .memory_budget = budget}).Compile(Ok(g.Build())));
    CHECK((session.Describe().find("stream 1") == std::string::npos) == tight);
    CHECK(AllAre(Ok(session.Run({Filled({kCount}, 1)})), 5));
  }
}

// total += sum(x * weights), where the variable and the constant are the same in every such model.
Model Weighted(std::int64_t rows, float weight = 2) {
  GraphBuilder g;
  const Ref weights = g.Constant(Filled({kCount}, weight));
  const Ref total = g.Variable("total", Filled({1, 1}, 0));
  const Ref products = g.Op("Mul", {g.Input("x", DType::kFloat32, {rows, kCount}), weights});
  g.Output("total", g.Assign(total, g.Op("Add", {total, g.Op("ReduceMax", {products})})));
  return Ok(g.Build());
}

TEST_CASE("a session's graphs share variables, equal constants and their arena") {
  Rig rig{.accelerator = GENERATE(false, true)};
  const Engine engine = RiggedEngine(rig, {.threads = 2});
  const std::string device = rig.accelerator ? "rigged" : "cpu";
  std::optional<Session> small = Ok(engine.Compile(Weighted(256), {.device = device}));
  CHECK(AllAre(Ok(small->Run({Filled({256, kCount}, 1)})), 2));
  const Bytes weights = StatsOf(engine, device).persistent;
  Session large = Ok(small->AddGraph(Weighted(384)));
  CHECK(StatsOf(engine, device).persistent == weights);
  CHECK(AllAre(Ok(large.Run({Filled({384, kCount}, 2)})), 6));
  CHECK(StatsOf(engine, device).peak_reserved < large.stats().planned_bytes + Bytes::MiB(3));

  small.reset();
  Session other = Ok(large.AddGraph(Weighted(1, /*weight=*/3)));
  CHECK(AllAre(Ok(other.Run({Filled({1, kCount}, 1)})), 9));
  CHECK(AllAre(Ok(large.Run({Filled({384, kCount}, 1)})), 11));
  GraphBuilder g;
  g.Output("total", g.Variable("total", Filled({2}, 0)));
  Fails(large.AddGraph(Ok(g.Build())), StatusCode::kInvalidArgument,
        {"\"total\"", "float32[1, 1]"});

  Ok(engine.ReleaseDevice(device));
  CHECK(AllAre({Ok(other.ReadVariable("total"))}, 11));
  Fails(large.AddGraph(Weighted(1)), StatusCode::kUnavailable, {"released"});
  Fails(large.ViewVariable("total"), StatusCode::kUnavailable, {"released"});
}

TEST_CASE("graphs that share variables take turns, while others come and go") {
  const Engine engine = Ok(Engine::Create({.threads = 3}));
  Session first = Ok(engine.Compile(Accumulator()));
  std::atomic<int> steps = 0;
  {
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 15; ++i) {
          Result<Session> graph = first.AddGraph(Accumulator());
          if (!graph.ok()) return;
          const RunHandle queued = graph->RunAsync({Filled({1}, 1)});
          steps += static_cast<int>(first.Run({Filled({1}, 1)}).ok());
          steps += static_cast<int>(queued.Wait().ok());
          graph->RunAsync({Filled({1}, 0)});  // Its graph goes while it waits or runs.
        }
      });
    }
  }
  CHECK(steps == 90);
  CHECK(AllAre({Ok(first.ReadVariable("total"))}, 90));
}

TEST_CASE("a variable keeps its memory order, and a view of it outlives the session") {
  GraphBuilder g;
  const Tensor rows = Floats({3, 2}, {1, 4, 2, 5, 3, 6});
  const Ref v = g.Variable("v", rows.View(rows.layout().Transposed({1, 0})));
  g.Output("v", g.Assign(v, g.Op("Add", {g.Input("x", DType::kFloat32, {2, 3}), v})));
  std::optional<Session> session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build())));
  const Tensor view = Ok(session->ViewVariable("v"));
  CHECK(view.layout().strides == Dims{1, 2});
  const Tensor x = Floats({2, 3}, {10, 20, 30, 40, 50, 60});
  CHECK(Ok(session->Run({x}))[0].ToDoubles() == Numbers{11, 22, 33, 44, 55, 66});
  CHECK(Ok(session->ReadVariable("v")).ToDoubles() == view.ToDoubles());
  Ok(session->WriteVariable("v", x));
  session.reset();
  CHECK(view.ToDoubles() == x.ToDoubles());
}

}  // namespace
}  // namespace greenroom::test
