// The memory manager under a budget.

#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "tests/support/budget_sweep.h"
#include "tests/support/graphs.h"
#include "tests/support/random_graph.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

constexpr std::int64_t kMebibyte = 1 << 18;  // In floats.

// Three tensors of 1 MiB, two of which are live at once, and a tiny output.
Model Wide() {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {kMebibyte});
  const auto first = g.Op("Add", {x, x}, {}, "first");
  // A view that runs backwards keeps a kernel from working in place.
  const auto ints = [&](std::int64_t value) {
    return g.Constant(Tensor::From<std::int64_t>({1}, {value}));
  };
  auto y = first;
  for (const char* name : {"second", "third"})
    y = g.Op("Add", {y, g.Op("Slice", {y, ints(-1), ints(-2 * kMebibyte), ints(0), ints(-1)})}, {},
             name);
  g.Output("y", g.Op("ReduceMax", {y}));
  return Ok(g.Build());
}

TEST_CASE("the smallest budget that a refusal names is enough, and holds") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    RandomGraph graph(seed, /*large=*/seed % 6 == 0, /*with_variables=*/true);
    const Result<Session> refused =
        Ok(Engine::Create({.threads = 2, .memory_budget = Bytes(1)})).Compile(graph.Build());
    const Bytes budget = NamedBudget(refused.status());

    const Engine engine = Ok(Engine::Create({.threads = 2, .memory_budget = budget}));
    Session session = Ok(engine.Compile(graph.Build()));
    for (int step = 0; step < 3; ++step) {
      const std::vector<Tensor> inputs = graph.NewInputs();
      REQUIRE(Same(Ok(session.Run(inputs)), graph.Interpret(inputs)));
    }
    CHECK(StatsOf(engine).peak_reserved <= budget);
    // The message rounds up to a tenth of its unit. Each block is reckoned in whole pages, though
    // small ones may come to share a page.
    const Bytes slack = Bytes(budget.count() / 10) + Bytes::KiB(4 * (session.outputs().size() + 1));
    CHECK(StatsOf(engine).peak_reserved + slack >= budget);
  }
}

TEST_CASE("a refusal suggests a swap directory only if there is none") {
  for (const std::string& folder : {std::string(), ScratchFolder()}) {
    const Engine engine = Ok(Engine::Create({.memory_budget = Bytes(1), .swap_directory = folder}));
    const Status refusal = engine.Compile(Wide()).status();
    CHECK((refusal.message().find("swap directory") != std::string_view::npos) == folder.empty());
    CHECK(NamedBudget(refusal) > Bytes::MiB(1));
  }
}

TEST_CASE("after warm-up a step asks the system for no memory, and trim gives it back") {
  const Engine engine = Ok(
      Engine::Create({.threads = 1, .memory_budget = GENERATE(Bytes::Unlimited(), Bytes::MiB(3))}));
  Session session = Ok(engine.Compile(
      Wide(),
      {.granularity = GENERATE(Granularity::kSegment, Granularity::kKernel), .fusion = false}));
  const Tensor input = Filled({kMebibyte}, 1);
  Ok(session.Run({input}));
  const MemoryStats warm = StatsOf(engine);
  CHECK(AllAre(Ok(session.Run({input}, {.steps = 10})), 8));
  CHECK(StatsOf(engine).system_allocations == warm.system_allocations);
  CHECK(session.stats().transient_bytes <= Bytes::MiB(2) + Bytes(64));
  CHECK(engine.Trim() == warm.reserved);
}

TEST_CASE("a request that does not fit waits for the frees that are under way") {
  Gate gate;
  std::atomic<int> requests = 0;
  Rig rig{.before_kernel = [&](const std::string&) { return gate.Pass(), Status(); },
          .before_allocation = [&] { return ++requests, requests.notify_all(), Status(); }};
  const Engine engine = RiggedEngine(rig, {.threads = 2, .memory_budget = Bytes::MiB(3)});
  Session session = Ok(engine.Compile(Wide(), {.fusion = false}));
  const RunHandle holder = session.RunAsync({Filled({kMebibyte}, 1)});
  gate.AwaitArrivals(1);
  const RunHandle patient = session.RunAsync({Filled({kMebibyte}, 2)});
  requests.wait(1);

  // Waiting for memory does not put a run beyond the reach of its deadline.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
  Fails(session.Run({Filled({kMebibyte}, 3)}, {.deadline = deadline}),
        StatusCode::kDeadlineExceeded);
  CHECK_FALSE(patient.done());
  gate.Open();
  CHECK(AllAre(Ok(holder.Wait()), 8));
  CHECK(AllAre(Ok(patient.Wait()), 16));
  CHECK(StatsOf(engine).peak_reserved <= Bytes::MiB(3));
}

TEST_CASE("when nothing can free enough, the run fails with a report") {
  const Engine engine = Ok(Engine::Create({.memory_budget = Bytes::KiB(2560)}));
  Session session = Ok(engine.Compile(Chain(1, kMebibyte)));
  const Tensor input = Filled({kMebibyte}, 1);
  std::vector kept = {Ok(session.Run({input})), Ok(session.Run({input}))};
  Fails(session.Run({input}), StatusCode::kOutOfMemory,
        {"\"add0\" (Add) needs 1 MiB", "2.5 MiB budget", "512 KiB free",
         "the caller still holds 2 MiB"});
  kept.pop_back();
  CHECK(AllAre(Ok(session.Run({input})), 2));
}

TEST_CASE(
    "callers that compete for a tight budget never hang, and with planned memory never fail") {
  const Granularity granularity = GENERATE(Granularity::kSegment, Granularity::kKernel);
  Rig rig{.accelerator = GENERATE(false, true)};
  const std::string device = rig.accelerator ? "rigged" : "cpu";
  const Engine engine = RiggedEngine(rig, {.threads = 3, .memory_budget = Bytes::KiB(2200)});
  Session session =
      Ok(engine.Compile(Wide(), {.device = device, .granularity = granularity, .fusion = false}));
  const Tensor input = Filled({kMebibyte}, 1);
  std::atomic<int> right = 0;
  std::atomic<int> refused = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 15; ++i) {
          const auto outputs = session.Run({input});
          if (outputs.ok() && AllAre(*outputs, 8)) ++right;
          if (outputs.status().code() == StatusCode::kOutOfMemory) ++refused;
        }
      });
    }
  }
  CHECK(right + refused == 60);
  CHECK(right >= (granularity == Granularity::kSegment ? 60 : 1));
  CHECK(StatsOf(engine, device).in_use.empty());
  CHECK(StatsOf(engine, device).peak_reserved <= Bytes::KiB(2200));
}

}  // namespace
}  // namespace greenroom::test
