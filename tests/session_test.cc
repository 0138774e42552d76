// Runs, queues and variables through the public API.

#include <xmmintrin.h>

#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <thread>

#include "base/errors.h"
#include "tests/support/graphs.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

Session Compile(const Model& model, int threads = 2) {
  return Ok(Ok(Engine::Create({.threads = threads})).Compile(model));
}

TEST_CASE("wrong inputs are refused before anything runs") {
  Session session = Compile(Chain(1, 2));
  Fails(session.Run({}), StatusCode::kInvalidArgument, {"1 inputs", "\"x\""});
  Fails(session.Run({Filled({3}, 0)}), StatusCode::kInvalidArgument,
        {"\"x\" is float32[3]", "expects float32[2]"});
  Fails(session.Run({Ok(Tensor::From({2}, Dims{1, 2}))}), StatusCode::kInvalidArgument,
        {"int64[2]"});
  Fails(session.Run({Filled({2}, 0)}, {.steps = 0}), StatusCode::kInvalidArgument, {"steps"});
  Fails(session.RunOnQueue(nullptr).Wait(), StatusCode::kInvalidArgument, {"null"});
  Fails(Engine::Create({.threads = -1}), StatusCode::kInvalidArgument, {"threads"});
}

TEST_CASE("inputs may be views, stay as they were, and outputs survive later runs") {
  Session session = Compile(Chain(2, 2));
  const Tensor matrix = Floats({2, 2}, {1, 2, 3, 4});
  const auto column = Ok(session.Run({matrix.View({{2}, {2}, 1})}));
  const auto row = Ok(session.Run({matrix.View({{2}, {1}, 2})}));
  CHECK(column[0].ToDoubles() == Numbers{6, 12});
  CHECK(row[0].ToDoubles() == Numbers{9, 12});
  CHECK(matrix.ToDoubles() == Numbers{1, 2, 3, 4});
}

TEST_CASE("threads share a session, synchronously and not") {
  Session session = Compile(Chain(3, 1), GENERATE(1, 2, 8));
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&, caller] {
        for (int i = 0; i < 300; ++i) {
          const Tensor x = Tensor::Scalar(caller * 1000 + i).View(Layout::Dense({1}));
          const auto y = i % 3 == 0 ? session.RunAsync({x}).Wait() : session.Run({x});
          if (y.ok() && AllAre(*y, 4 * (caller * 1000 + i))) ++right;
        }
      });
    }
  }
  CHECK(right == 1200);

  std::vector<RunHandle> runs;  // More than can overlap.
  for (int i = 0; i < 300; ++i)
    runs.push_back(session.RunAsync({Filled({1}, static_cast<float>(i))}));
  for (int i = 300; i-- > 0;) REQUIRE(AllAre(Ok(runs[i].Wait()), 4 * i));
}

TEST_CASE("runs overlap, and so do independent branches") {
  Gate gate;
  const bool branches = GENERATE(false, true);
  Rig rig{.before_kernel = [&](const std::string&) { return gate.Pass(), Status(); }};
  const Engine engine = RiggedEngine(rig, {.threads = 3});
  Session session =
      Ok(engine.Compile(branches ? Branches() : Chain(65, kBranchElements), {.fusion = false}));
  std::vector<RunHandle> runs;
  for (int i = 0; i < (branches ? 1 : 3); ++i)
    runs.push_back(session.RunAsync({Filled({kBranchElements}, 1)}));
  gate.AwaitArrivals(3);
  gate.Open();
  for (const RunHandle& run : runs) CHECK(AllAre(Ok(run.Wait()), 66));
}

TEST_CASE("branches that are too small for a thread stay in one segment") {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {8});
  for (const char* op : {"Exp", "Tanh", "Neg"}) g.Output(op, g.Op(op, {x}));
  CHECK(Compile(Ok(g.Build()), 8).stats().actors == Compile(Chain(1, 1)).stats().actors);
}

TEST_CASE("a control edge orders ops that share no data") {
  std::vector<std::string> order;
  Rig rig{
      .before_kernel = [&](const std::string& node) { return order.push_back(node), Status(); }};
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {kBranchElements});
  const auto late = g.Op("Identity", {x});
  const auto early = g.Op("Sin", {x}, {}, "early");
  g.Output("y", g.Op("Cos", {late}, {}, "late"));
  g.RunAfter(late, early);
  Ok(Ok(RiggedEngine(rig, {.threads = 8}).Compile(Ok(g.Build())))
         .Run({Filled({kBranchElements}, 1)}));
  CHECK(order == std::vector<std::string>{"early", "late"});
}

TEST_CASE("a variable is updated in place, and can be read and written between steps") {
  GraphBuilder g;
  const auto weights = g.Variable("w", Filled({1 << 16}, 8));
  g.Assign(weights,
           g.Op("Sub", {weights, g.Op("Mul", {weights, g.Constant(Tensor::Scalar(0.5))})}));
  Session session = Compile(Ok(g.Build()));
  Numbers seen;
  const auto look = [&](std::int64_t, const std::vector<Tensor>&) {
    GR_ASSIGN(const Tensor now, session.ReadVariable("w"));
    seen.push_back(now.ToDoubles().back());
    return seen.size() == 2 ? session.WriteVariable("w", now.View({{1 << 16}, {0}})) : Status();
  };
  Ok(session.Run({}, {.steps = 3, .on_step = look}));
  CHECK(seen == Numbers{4, 2, 1});
  CHECK(session.stats().transient_bytes.empty());
  Ok(session.WriteVariable("w", Filled({1 << 16}, 6)));
  Ok(session.Run({}));
  CHECK(AllAre({Ok(session.ReadVariable("w"))}, 3));
  Fails(session.ReadVariable("v"), StatusCode::kInvalidArgument, {"\"v\""});
  Fails(session.WriteVariable("w", Filled({2}, 0)), StatusCode::kInvalidArgument, {"float32[2]"});
}

TEST_CASE("an update may read a view of its own variable") {
  GraphBuilder g;
  const auto matrix = g.Variable("m", Floats({2, 2}, {1, 2, 3, 4}));
  g.Output("after", g.Assign(matrix, g.Op("Transpose", {matrix})));
  g.Output("before", matrix);
  const auto outputs = Ok(Compile(Ok(g.Build())).Run({}));
  CHECK(outputs[0].ToDoubles() == Numbers{1, 3, 2, 4});
  CHECK(outputs[1].ToDoubles() == Numbers{1, 2, 3, 4});
}

TEST_CASE("runs that update variables take turns, in order") {
  Session session = Compile(Accumulator(), 4);
  std::vector<RunHandle> runs;
  for (int i = 0; i < 50; ++i) runs.push_back(session.RunAsync({Filled({1}, 1)}, {.steps = 2}));
  CHECK(std::fmod(Ok(session.ReadVariable("total")).ToDoubles()[0], 1) == 0);
  for (int i = 0; i < 50; ++i) REQUIRE(AllAre(Ok(runs[i].Wait()), 2 * (i + 1)));
}

TEST_CASE("a queue holds its producer back, feeds every batch in order, and ends the run") {
  Session session = Compile(Accumulator(), GENERATE(1, 2));
  const auto queue = std::make_shared<InputQueue>(2);
  std::atomic<int> pushed = 0;
  const std::jthread producer([&] {
    while (pushed < 100 && queue->Push({Tensor::Scalar(pushed + 1).View(Layout::Dense({1}))}).ok())
      ++pushed;
    queue->Close();
  });
  const auto check = [&](std::int64_t step, const std::vector<Tensor>& outputs) {
    if (pushed > step + 3) return Failed("the producer is {} batches ahead", pushed - step);
    return AllAre(outputs, static_cast<double>((step + 1) * (step + 2)) / 2)
               ? Status()
               : Failed("step {} is wrong", step);
  };
  CHECK(AllAre(Ok(session.RunOnQueue(queue, {.on_step = check}).Wait()), 5050));
  Fails(queue->Push({}), StatusCode::kInvalidArgument, {"closed"});
  CHECK(Ok(session.RunOnQueue(queue).Wait()).empty());
}

TEST_CASE("on an accelerator the next batch is taken during a step, if the budget has room") {
  Gate gate;
  Rig rig{.before_kernel = [&](const std::string&) { return gate.Pass(), Status(); },
          .accelerator = true};
  const bool roomy = GENERATE(true, false);
  const Engine engine =
      RiggedEngine(rig, {.threads = 2, .memory_budget = Bytes::KiB(roomy ? 16 : 8)});
  Session session = Ok(engine.Compile(Accumulator(), {.device = "rigged"}));
  const auto queue = std::make_shared<InputQueue>(6);
  for (const float x : {1.0F, 20.0F, 300.0F, 4000.0F}) Ok(queue->Push({Filled({1}, x)}));
  Ok(queue->Push({Filled({2}, 0)}));
  const RunHandle run = session.RunOnQueue(queue, {.steps = 3});
  gate.AwaitArrivals(1);
  CHECK(queue->size() == (roomy ? 3 : 4));
  gate.Open();
  CHECK(AllAre(Ok(run.Wait()), 321));
  CHECK(queue->size() == 2);
  Fails(session.RunOnQueue(queue).Wait(), StatusCode::kInvalidArgument, {"batch 1"});
  CHECK(AllAre(Ok(session.Run({Filled({1}, 50'000)})), 54'321));
  CHECK(StatsOf(engine, "rigged").in_use == StatsOf(engine, "rigged").persistent);
}

TEST_CASE("errors cross a queue in both directions") {
  Session session = Compile(Accumulator());
  const auto queue = std::make_shared<InputQueue>(3);
  for (int i = 0; i < 2; ++i) Ok(queue->Push({Filled({1}, 1)}));
  CHECK(AllAre(Ok(session.RunOnQueue(queue, {.steps = 1}).Wait()), 1));
  CHECK(queue->size() == 1);
  SECTION("to the run") {
    queue->Close(Failed("the disk is gone"));
    Fails(session.RunOnQueue(queue).Wait(), StatusCode::kFailed, {"the disk is gone"});
  }
  SECTION("to the producer") {
    Ok(queue->Push({Filled({7}, 1)}));
    Fails(session.RunOnQueue(queue).Wait(), StatusCode::kInvalidArgument,
          {"batch 1", "float32[7]"});
    Fails(queue->Push({}), StatusCode::kInvalidArgument, {"batch 1"});
  }
  CHECK(AllAre({Ok(session.ReadVariable("total"))}, 2));
}

TEST_CASE("an engine may go on another thread than those that used it, or at exit") {
  std::optional<Session> session = Ok(Ok(Engine::Create()).Compile(Chain(1, 4)));
  CHECK(AllAre(Ok(session->Run({Filled({4}, 1)})), 2));
  std::jthread([&] { session.reset(); }).join();
  static const Engine kLasting = Ok(Engine::Create());
  CHECK(AllAre(Ok(Ok(kLasting.Compile(Chain(1, 4))).Run({Filled({4}, 1)})), 2));
}

TEST_CASE("the caller's floating-point mode changes no result, and is kept") {
  Session session = Ok(Ok(Engine::Create({.threads = 2})).Compile(Chain(1, 1 << 20)));
  const Tensor subnormal = Filled({1 << 20}, 0x1p-140F);
  const unsigned usual = _mm_getcsr();
  const unsigned flushing = usual | _MM_FLUSH_ZERO_ON | 0x40;  // And subnormal operands are zero.
  _mm_setcsr(flushing);
  const auto outputs = session.Run({subnormal});
  const unsigned after = _mm_getcsr();
  _mm_setcsr(usual);
  CHECK(AllAre(Ok(outputs), 0x1p-139));
  CHECK((after | _MM_EXCEPT_MASK) == (flushing | _MM_EXCEPT_MASK));
}

TEST_CASE("when the host's allocator refuses, the error says so and does not blame the budget") {
  const HostAllocator none{.allocate = [](Bytes, Bytes) -> void* { return nullptr; },
                           .release = [](void*, Bytes) {}};
  const Engine engine = Ok(Engine::Create({.memory_budget = Bytes::MiB(64), .allocators = {none}}));
  for (const Status& status : {Ok(engine.Compile(Chain(3, 64))).Run({Filled({64}, 1)}).status(),
                               engine.Compile(Accumulator()).status()}) {
    Fails(status, StatusCode::kOutOfMemory, {"allocator"});
    CHECK(status.message().find("budget") == std::string_view::npos);
  }
}

}  // namespace
}  // namespace greenroom::test
