// Recomputing and swapping to fit a budget.

#include <sys/resource.h>

#include <catch2/generators/catch_generators.hpp>
#include <filesystem>
#include <thread>

#include "device/cpu/cpu_backend.h"
#include "device/registry.h"
#include "tests/support/budget_sweep.h"
#include "tests/support/graphs.h"
#include "tests/support/random_graph.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

TEST_CASE(
    "at every budget down to the floor, training has the unlimited run's bits and the predicted "
    "peak") {
  const std::string store = GENERATE("none", "files", "accelerator");
  Rig rig{.accelerator = store == "accelerator"};
  const auto engine_with = [&](Bytes budget) {
    Engine engine = Ok(Engine::Create({.threads = 2,
                                       .memory_budget = budget,
                                       .swap_directory = store == "files" ? ScratchFolder() : ""}));
    if (!rig.accelerator) return engine;
    // The rigged accelerator swaps to the host, which would otherwise have the same budget.
    Ok(engine.registry().RegisterBackend("cpu", {[] { return 1; },
                                                 [](int id, DeviceEnvironment environment) {
                                                   environment.memory_budget = Bytes::Unlimited();
                                                   return CpuBackend().create(id, environment);
                                                 }}));
    Ok(engine.registry().RegisterBackend("rigged", RiggedBackend(rig)));
    return engine;
  };
  CheckBudgetSweep(DeepTrainer(), engine_with, rig.accelerator ? "rigged" : "cpu",
                   store == "none" ? 70 : 35);
}

TEST_CASE("random graphs keep the interpreter's bits in their smallest budget") {
  Rig rig;
  for (unsigned seed = 0; seed < 16; ++seed) {
    CAPTURE(seed);
    RandomGraph graph(seed, /*large=*/true, /*with_variables=*/seed % 4 != 0);
    EngineOptions options{.threads = 2,
                          .memory_budget = Bytes(1),
                          .swap_directory = seed % 2 == 0 ? ScratchFolder() : ""};
    const CompileOptions compile{.fusion = seed % 3 == 0};
    options.memory_budget =
        NamedBudget(RiggedEngine(rig, options).Compile(graph.Build(), compile).status());
    Session session = Ok(RiggedEngine(rig, options).Compile(graph.Build(), compile));
    for (int step = 0; step < 2; ++step) {
      const std::vector<Tensor> inputs = graph.NewInputs();
      REQUIRE(Same(Ok(session.Run(inputs)), graph.Interpret(inputs)));
    }
  }
}

TEST_CASE(
    "variables that live in swap files are viewed, written, shared and saved like the others") {
  const DeepTrainer trainer{.batch = 8, .width = 128};
  const DeepTrainer smaller{.batch = 4, .width = 128};
  std::vector<Numbers> records;
  for (const Bytes budget : {Bytes::Unlimited(), Bytes::KiB(400)}) {
    const Engine engine = Ok(
        Engine::Create({.threads = 2, .memory_budget = budget, .swap_directory = ScratchFolder()}));
    Session session = Ok(engine.Compile(trainer.Build()));
    trainer.Train(session);
    Ok(session.WriteVariable("mean2", Filled({128, 128}, 0.5)));
    Ok(session.ViewVariable("square3")).data<float>()[5] = 2;
    Session other = Ok(session.AddGraph(smaller.Build()));
    records.push_back(smaller.Train(other));
    const Numbers viewed = Ok(session.ViewVariable("weight1")).ToDoubles();
    Ok(engine.ReleaseAllDevices());
    CHECK(Ok(session.ReadVariable("weight1")).ToDoubles() == viewed);
  }
  CHECK(records[0] == records[1]);
}

// Eight products with weights of 64 KiB each.
Model Products(std::int64_t rows) {
  GraphBuilder g;
  auto y = g.Input("x", DType::kFloat32, {rows, 128});
  for (unsigned i = 0; i < 8; ++i)
    y = g.Op("MatMul", {y, g.Constant(DeepTrainer::Noise({128, 128}, i))});
  g.Output("y", g.Op("ReduceMax", {y}));
  return Ok(g.Build());
}

TEST_CASE("a graph that joins a session leaves the others the room that they were planned for") {
  for (const Bytes budget : {Bytes::KiB(400), Bytes::KiB(550), Bytes::KiB(700)}) {
    CAPTURE(budget.count());
    const Engine engine = Ok(
        Engine::Create({.threads = 1, .memory_budget = budget, .swap_directory = ScratchFolder()}));
    Session large = Ok(engine.Compile(Products(256)));
    const Tensor input = DeepTrainer::Noise({256, 128}, 9);
    const Numbers alone = Ok(large.Run({input}))[0].ToDoubles();
    Session small = Ok(large.AddGraph(Products(64)));
    Ok(small.Run({Filled({64, 128}, 1)}));
    CHECK(Ok(large.Run({input}))[0].ToDoubles() == alone);
  }
}

// While it lives, no file may be written past `size`.
class FileLimit {
 public:
  explicit FileLimit(rlim_t size) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{size, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileLimit(const FileLimit&) = delete;
  FileLimit& operator=(const FileLimit&) = delete;
  ~FileLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

TEST_CASE("a missing swap directory is created with its parents, or the error says why not") {
  const std::string folder = ScratchFolder() + "/missing/swap";
  Ok(Engine::Create({.swap_directory = folder}));
  CHECK(std::filesystem::is_directory(folder));
  Fails(Engine::Create({.swap_directory = "/dev/null/swap"}), StatusCode::kInvalidArgument,
        {"cannot create the swap directory", "/dev/null/swap", "Not a directory"});
}

TEST_CASE("a disk that is full fails the step with the cause, and the next step works") {
  const DeepTrainer trainer;
  EngineOptions options{.threads = 2, .memory_budget = Bytes(1), .swap_directory = ScratchFolder()};
  options.memory_budget =
      NamedBudget(Ok(Engine::Create(options)).Compile(trainer.Build()).status());
  const Engine engine = Ok(Engine::Create(options));
  const auto on_full_disk = [&](const auto& call) {
    const FileLimit limit(0);
    return call().status();
  };
  Fails(on_full_disk([&] { return engine.Compile(trainer.Build()); }), StatusCode::kFailed,
        {"swap file", "File too large"});
  Session session = Ok(engine.Compile(trainer.Build()));
  const auto step = [&] {
    return session.Run({DeepTrainer::Noise({trainer.batch, trainer.width}, 1)});
  };
  Fails(on_full_disk(step), StatusCode::kFailed, {"cannot make a swap file", "File too large"});
  Ok(step());
  Fails(on_full_disk(step), StatusCode::kFailed,
        {"cannot write to a swap file", "File too large", "variable"});
  Ok(step());
  CHECK(StatsOf(engine).in_use == StatsOf(engine).persistent);
}

TEST_CASE("a failed step says whether it had updated a variable") {
  std::string broken;
  Rig rig{.before_kernel = [&](const std::string& node) {
    return node == broken ? Status(StatusCode::kFailed, "rigged") : Status();
  }};
  const DeepTrainer trainer{.layers = 2, .batch = 4, .width = 4};
  Session session = Ok(RiggedEngine(rig, {.threads = 1}).Compile(trainer.Build()));
  const Numbers first = trainer.Train(session, 0);
  broken = "forward0";
  Fails(session.Run({Filled({4, 4}, 1)}), StatusCode::kFailed, {"updated no variable"});
  CHECK(trainer.Train(session, 0) == first);
  broken = "gradient0";
  Fails(session.Run({DeepTrainer::Noise({4, 4}, 1)}), StatusCode::kFailed, {"had begun to update"});
  CHECK(trainer.Train(session, 0) != first);
}

TEST_CASE("runs that allocate tensor by tensor evict each other's instead of failing") {
  GraphBuilder g;
  constexpr std::int64_t kCount = 1 << 14;
  const auto x = g.Input("x", DType::kFloat32, {kCount});
  std::vector terms = {g.Op("Add", {x, x})};
  for (int i = 0; i < 5; ++i) terms.push_back(g.Op("Add", {terms.back(), x}));
  auto y = terms.back();
  for (size_t i = terms.size() - 1; i-- > 0;) y = g.Op("Add", {y, terms[i]});
  g.Output("y", g.Op("ReduceMax", {y}));
  const Bytes budget = Bytes::KiB(6 * 64 + 32);
  const Engine engine = Ok(
      Engine::Create({.threads = 4, .memory_budget = budget, .swap_directory = ScratchFolder()}));
  Session session =
      Ok(engine.Compile(Ok(g.Build()), {.granularity = Granularity::kKernel, .fusion = false}));
  // What the caller holds leaves less than compilation counted on.
  Session hoarder = Ok(engine.Compile(Chain(1, 2 * kCount)));
  const std::vector<Tensor> held = Ok(hoarder.Run({Filled({2 * kCount}, 1)}));
  const Tensor input = Filled({kCount}, 1);
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 10; ++i) {
          const auto outputs = session.Run({input});
          right += static_cast<int>(outputs.ok() && AllAre(*outputs, 27));
        }
      });
    }
  }
  CHECK(right == 30);
  CHECK(StatsOf(engine).peak_reserved <= budget);
}

}  // namespace
}  // namespace greenroom::test
