// Sessions with open sizes or several stages, and the actors of control flow.

#include <thread>

#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"
#include "session/engine.h"
#include "tests/support/graphs.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

constexpr std::int64_t kOpen = InputSpec::kUnknown;
constexpr std::int64_t kForEver = std::int64_t{1} << 62;

Tensor Count(std::int64_t count) { return Ok(Tensor::From<std::int64_t>({}, {count})); }
Tensor Flag(bool value) { return Tensor::Scalar(value ? 1 : 0, DType::kBool); }

// GraphBuilder has no subgraphs, so this joins graphs that it built. The node takes all the inputs
// of the model, and each body captures the last `captures` of them.
Model Around(const std::string& op, const std::vector<InputSpec>& inputs,
             const std::vector<Model>& bodies, size_t captures, size_t outputs) {
  Graph graph{.input_specs = inputs};
  Node node{.name = "outer", .op = op, .def = FindOp(op), .opset = kNewestOpset};
  for (const InputSpec& input : inputs)
    graph.inputs.push_back(graph.values.Add({input.name, ValueKind::kInput}));
  node.inputs = graph.inputs;
  for (const Model& body : bodies)
    node.subgraphs.push_back(
        {std::make_shared<Graph>(body.graph()), inputs.size() - captures, captures});
  while (node.outputs.size() < outputs) {
    node.outputs.push_back(graph.AddComputed("y"));
    graph.outputs.push_back({"y", node.outputs.back()});
  }
  graph.nodes.Add(std::move(node));
  return Ok(Model::FromGraph(std::move(graph)));
}

// (trips, go, sum, x): adds x to the sum on each trip. With `stacks`, it also gives every sum.
Model Summing(bool stacks = false) {
  GraphBuilder g;
  g.Input("i", DType::kInt64, {});
  g.Output("go", g.Input("go", DType::kBool, {}));
  const auto before = g.Input("sum", DType::kFloat32, {kOpen});
  const auto sum = g.Op("Add", {before, g.Input("x", DType::kFloat32, {kOpen})}, {}, "add");
  g.Output("sum", sum);
  if (stacks) g.Output("sums", sum);
  const Model body = Ok(g.Build());
  return Around("Loop", body.inputs(), {body}, 1, stacks ? 2 : 1);
}

std::vector<Tensor> Trips(std::int64_t trips, std::int64_t elements = 4) {
  return {Count(trips), Flag(true), Filled({elements}, 0), Filled({elements}, 1)};
}

Model Projection() {
  GraphBuilder g;
  g.Output("y", g.Op("MatMul", {g.Input("x", DType::kFloat32, {kOpen, 512}),
                                g.Constant(Filled({512, 512}, 2))}));
  return Ok(g.Build());
}

TEST_CASE("a session serves any number of rows with one copy of the weights") {
  const Engine engine = Ok(Engine::Create({.threads = 2}));
  Fails(engine.Compile(Projection()), StatusCode::kInvalidArgument, {"give the input"});
  Session session = Ok(engine.Compile(Projection(), {.dynamic_shapes = true, .cached_shapes = 3}));
  REQUIRE(session.is_dynamic());
  for (const std::int64_t rows : {1, 9, 2, 30, 9, 64, 1, 17}) {
    const std::vector<Tensor> outputs = Ok(session.Run({Filled({rows, 512}, 1)}));
    CHECK(outputs[0].dims() == Dims{rows, 512});
    CHECK(AllAre(outputs, 1024));
    CHECK(StatsOf(engine).persistent < Bytes::KiB(1536));
  }
  CHECK(Ok(session.Run({Filled({0, 512}, 1)}))[0].dims() == Dims{0, 512});
  Fails(session.Run({Filled({2, 3}, 1)}), StatusCode::kInvalidArgument, {"[2, 3]", "[?, 512]"});
  session.Trim();
  CHECK(StatsOf(engine).reserved == StatsOf(engine).in_use);
}

TEST_CASE("a long loop runs in the memory of a short one") {
  for (const bool accelerator : {false, true}) {
    Rig rig{.accelerator = accelerator};
    const Engine engine = RiggedEngine(rig, {.threads = 2});
    Session session = Ok(engine.Compile(Summing(), {.device = accelerator ? "rigged" : "cpu"}));
    CHECK(AllAre(Ok(session.Run(Trips(3, 1024))), 3));
    const Bytes peak = StatsOf(engine).peak_in_use;
    CHECK(AllAre(Ok(session.Run(Trips(500, 1024))), 500));
    CHECK(StatsOf(engine).peak_in_use == peak);
    CHECK(StatsOf(engine).in_use == StatsOf(engine).persistent);
  }
}

TEST_CASE("a result that passes through a loop is not the caller's input") {
  Session session = Ok(Ok(Engine::Create()).Compile(Summing()));
  const std::vector<Tensor> inputs = Trips(0);
  const std::vector<Tensor> outputs = Ok(session.Run(inputs));
  CHECK(AllAre(outputs, 0));
  CHECK(outputs[0].data() != inputs[2].data());
}

TEST_CASE("buffers in which one result would overwrite another are refused, with or without flow") {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {2});
  g.Output("negated", g.Op("Neg", {x}));
  g.Output("doubled", g.Op("Add", {x, x}));
  const Model plain = Ok(g.Build());
  const Model branching = Around("If", {{.name = "go", .dtype = DType::kBool}, plain.inputs()[0]},
                                 {plain, plain}, 1, 2);
  const Engine engine = Ok(Engine::Create());
  for (const bool has_flow : {false, true}) {
    Session session = Ok(engine.Compile(has_flow ? branching : plain));
    std::vector<Tensor> inputs = {Floats({2}, {1, 2})};
    if (has_flow) inputs.insert(inputs.begin(), Flag(true));
    const Tensor room = Filled({4}, 0);
    const auto pair_at = [&](std::int64_t offset, std::int64_t stride) {
      return room.View({{2}, {stride}, offset});
    };
    Fails(session.Run(inputs, {.outputs = {pair_at(0, 1), pair_at(1, 1)}}),
          StatusCode::kInvalidArgument, {"overlap"});
    Fails(session.Run(inputs, {.outputs = {pair_at(0, 1), pair_at(2, 0)}}),
          StatusCode::kInvalidArgument, {"repeats elements"});
    CHECK(room.ToDoubles() == Numbers{0, 0, 0, 0});
    Ok(session.Run(inputs, {.outputs = {pair_at(0, 2), pair_at(1, 2)}}));
    CHECK(room.ToDoubles() == Numbers{-1, 2, -2, 4});
  }
}

TEST_CASE("a transposed output buffer is filled by its strides, and may not overlap another") {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {2, 2});
  g.Output("negated", g.Op("Neg", {x}));
  g.Output("doubled", g.Op("Add", {x, x}));
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build())));
  const Tensor room = Filled({8}, 0);
  const auto run = [&](std::int64_t offset) {
    return session.Run(
        {Floats({2, 2}, {1, 2, 3, 4})},
        {.outputs = {room.View({{2, 2}, {2, 1}}), room.View({{2, 2}, {1, 2}, offset})}});
  };
  Fails(run(3), StatusCode::kInvalidArgument, {"overlap"});
  Ok(run(4));
  CHECK(room.ToDoubles() == Numbers{-1, -2, -3, -4, 2, 6, 4, 8});
}

TEST_CASE("what a loop stacks counts against the budget") {
  const Engine engine = Ok(Engine::Create({.memory_budget = Bytes::MiB(8)}));
  Session session = Ok(engine.Compile(Summing(/*stacks=*/true)));
  CHECK(Ok(session.Run(Trips(3, 2)))[1].ToDoubles() == Numbers{1, 1, 2, 2, 3, 3});
  Fails(session.Run(Trips(kForEver, 16'384)), StatusCode::kOutOfMemory, {"outer", "iteration"});
  CHECK(StatsOf(engine).in_use == StatsOf(engine).persistent);
  CHECK(StatsOf(engine).peak_reserved <= Bytes::MiB(8));
}

TEST_CASE("an endless loop ends when it is cancelled, late, released or destroyed") {
  Rig rig;
  std::atomic<int> launches = 0;
  rig.before_kernel = [&](const std::string&) {
    ++launches;
    return Status();
  };
  const Engine engine = RiggedEngine(rig, {.threads = 2});
  std::optional<Session> session = Ok(engine.Compile(Summing()));
  const auto start = [&] {
    launches = 0;
    RunHandle run = session->RunAsync(Trips(kForEver));
    while (launches < 10) std::this_thread::yield();
    return run;
  };
  const RunHandle cancelled = start();
  cancelled.Cancel();
  Fails(cancelled.Wait(), StatusCode::kCancelled);
  const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
  Fails(session->Run(Trips(kForEver), {.deadline = soon}), StatusCode::kDeadlineExceeded);
  CHECK(StatsOf(engine).in_use == StatsOf(engine).persistent);
  CHECK(AllAre(Ok(session->Run(Trips(5))), 5));

  const RunHandle orphan = start();
  session = Ok(engine.Compile(Summing()));
  Fails(orphan.Wait(), StatusCode::kCancelled, {"destroyed"});
  const RunHandle released = start();
  Ok(engine.ReleaseDevice("cpu"));
  Fails(released.Wait(), StatusCode::kUnavailable, {"released"});
  Fails(session->Run(Trips(1)), StatusCode::kUnavailable);
}

TEST_CASE("a failure in a loop names the iteration, returns every byte, and the next run works") {
  Rig rig;
  int left = 3;
  rig.before_kernel = [&](const std::string&) {
    return left-- == 0 ? Status(StatusCode::kFailed, "broken") : Status();
  };
  const Engine engine = RiggedEngine(rig, {.threads = 1});
  Session session = Ok(engine.Compile(Summing(/*stacks=*/true)));
  Fails(session.Run(Trips(9)), StatusCode::kFailed,
        {"\"add\"", "broken", "\"outer\"", "iteration 3"});
  CHECK(StatsOf(engine).in_use == StatsOf(engine).persistent);
  CHECK(Ok(session.Run(Trips(9)))[1].dims() == Dims{9, 4});
}

TEST_CASE("a branch that is not taken takes no memory") {
  GraphBuilder g;
  g.Output("y", g.Op("Neg", {g.Input("x", DType::kFloat32, {kOpen, 512})}));
  const Model small = Ok(g.Build());
  const Model model = Around("If", {{.name = "large", .dtype = DType::kBool}, small.inputs()[0]},
                             {Projection(), small}, 1, 1);
  const Engine engine = Ok(Engine::Create());
  Session session = Ok(engine.Compile(model));
  CHECK(AllAre(Ok(session.Run({Flag(false), Filled({1, 512}, 1)})), -1));
  CHECK(StatsOf(engine).peak_in_use < Bytes::KiB(16));
  CHECK(AllAre(Ok(session.Run({Flag(true), Filled({1, 512}, 1)})), 1024));
  CHECK(StatsOf(engine).peak_in_use >= Bytes::MiB(1));
}

TEST_CASE("threads share a dynamic session while its programs come and go") {
  for (const int threads : {1, 3}) {
    Session session =
        Ok(Ok(Engine::Create({.threads = threads})).Compile(Summing(), {.cached_shapes = 2}));
    std::atomic<int> wrong = 0;
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (int caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&, caller] {
        for (int i = 1; i <= 40; ++i) {
          const std::vector<Tensor> inputs = Trips(i % 5, 1 + (caller + i) % 7);
          const auto outputs =
              caller % 2 == 0 ? session.Run(inputs) : session.RunAsync(inputs).Wait();
          if (!outputs.ok() || !AllAre(*outputs, i % 5)) ++wrong;
          if (i % 16 == 0) session.Trim();
        }
      });
    }
    callers.clear();
    CHECK(wrong == 0);
  }
}

TEST_CASE("a queue may bring a dynamic session batches of any size, and its variables last") {
  GraphBuilder g;
  const auto total = g.Variable("total", Filled({1}, 0));
  const auto sum = g.Op("ReduceSum", {g.Input("x", DType::kFloat32, {kOpen})});
  g.Output("total", g.Assign(total, g.Op("Add", {total, sum})));
  Session session =
      Ok(Ok(Engine::Create()).Compile(Ok(g.Build()), {.dynamic_shapes = true, .cached_shapes = 1}));
  const auto queue = std::make_shared<InputQueue>(2);
  const RunHandle run = session.RunOnQueue(queue);
  for (std::int64_t size = 1; size <= 10; ++size) Ok(queue->Push({Filled({size}, 1)}));
  queue->Close();
  CHECK(AllAre(Ok(run.Wait()), 55));
  CHECK(AllAre(Ok(session.Run({Filled({5}, 1)}, {.steps = 3})), 70));
  CHECK(Ok(session.ReadVariable("total")).ToDoubles() == Numbers{70});

  const RunHandle starved = session.RunOnQueue(std::make_shared<InputQueue>(1));
  starved.Cancel();
  Fails(starved.Wait(), StatusCode::kCancelled);
}

TEST_CASE("a size that depends on data ends a stage") {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {4});
  g.Output("where", g.Op("Neg", {g.Op("NonZero", {g.Op("Relu", {x})})}));
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build())));
  CHECK(Ok(session.Run({Floats({4}, {0, 2, -1, 5})}))[0].ToDoubles() == Numbers{-1, -3});
  CHECK(Ok(session.Run({Floats({4}, {0, -2, -1, 0})}))[0].dims() == Dims{1, 0});
}

}  // namespace
}  // namespace greenroom::test
