// A run that fails, is cancelled or is late ends by the normal path.

#include <catch2/generators/catch_generators.hpp>
#include <set>
#include <thread>

#include "base/errors.h"
#include "tests/support/graphs.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

using Clock = std::chrono::steady_clock;

// Branches() in every arrangement of actors.
struct Subject {
  Subject(bool accelerator, Granularity granularity, int threads)
      : rig{.accelerator = accelerator, .adjust_plan = NeverInPlace},
        device(accelerator ? "rigged" : "cpu"),
        engine(RiggedEngine(rig, {.threads = threads})),
        session(Ok(engine.Compile(
            Branches(), {.device = device, .granularity = granularity, .fusion = false}))) {}

  Result<std::vector<Tensor>> Run() { return session.Run({input}); }

  void CheckRecovered() {
    rig.before_kernel = nullptr;
    rig.before_allocation = nullptr;
    for (const std::string& name : {device, std::string("cpu")}) {
      REQUIRE(StatsOf(engine, name).in_use == StatsOf(engine, name).persistent);
    }
    REQUIRE(AllAre(Ok(Run()), 66));
  }

  Rig rig;
  std::string device;
  Engine engine;
  Session session;
  Tensor input = Filled({kBranchElements}, 1);
};

TEST_CASE("failing each kernel in turn returns every byte, and the next run is right") {
  Subject subject(GENERATE(false, true), GENERATE(Granularity::kSegment, Granularity::kKernel),
                  GENERATE(1, 3));
  for (int victim = 0; victim < 65; ++victim) {
    std::atomic<int> launched = 0;
    std::string name;
    subject.rig.before_kernel = [&](const std::string& node) {
      if (launched++ != victim) return Status();
      name = node;
      if (victim % 2 == 1) throw std::runtime_error("on purpose");
      return Failed("on purpose");
    };
    const auto outputs = subject.Run();
    Fails(outputs, StatusCode::kFailed,
          {"on purpose", subject.rig.accelerator ? "rigged:0" : Quoted(name)});
    if (subject.engine.threads() == 1 && !subject.rig.accelerator) CHECK(launched == victim + 1);
    subject.CheckRecovered();
  }
}

TEST_CASE("failing each allocation in turn returns every byte, and the next run is right") {
  const Granularity granularity = GENERATE(Granularity::kSegment, Granularity::kKernel);
  Subject subject(GENERATE(false, true), granularity, GENERATE(1, 3));
  int victim = 0;
  for (;; ++victim) {
    std::atomic<int> requests = 0;
    subject.rig.before_allocation = [&] {
      return requests++ >= victim ? OutOfMemory("on purpose") : Status();
    };
    const Status status = subject.Run().status();
    if (status.ok()) break;
    Fails(status, StatusCode::kOutOfMemory, {"node \"", "needs", "Largest holders"});
    subject.CheckRecovered();
  }
  CHECK(victim >= (granularity == Granularity::kKernel ? 65 : 1));
}

TEST_CASE("a compilation that cannot allocate its weights leaves nothing behind") {
  Rig rig{.before_allocation = [] { return OutOfMemory("on purpose"); }};
  const Engine engine = RiggedEngine(rig, {});
  Fails(engine.Compile(Accumulator()), StatusCode::kOutOfMemory, {"variables"});
  CHECK(StatsOf(engine).in_use.empty());
}

TEST_CASE("an index out of range fails the run by name") {
  GraphBuilder g;
  g.Output("y",
           g.Op("Gather", {g.Constant(Floats({3}, {5, 6, 7})), g.Input("i", DType::kInt64, {2})},
                {}, "lookup"));
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build())));
  Fails(session.Run({Ok(Tensor::From({2}, Dims{0, 3}))}), StatusCode::kFailed,
        {"\"lookup\" (Gather)", "index 3", "size 3"});
  CHECK(Ok(session.Run({Ok(Tensor::From({2}, Dims{0, -1}))}))[0].ToDoubles() == Numbers{5, 7});
}

TEST_CASE("after cancellation nothing more launches") {
  Subject subject(false, GENERATE(Granularity::kSegment, Granularity::kKernel), 1);
  std::stop_source stop;
  int launched = 0;
  subject.rig.before_kernel = [&](const std::string&) {
    if (++launched == 5) stop.request_stop();
    return Status();
  };
  Fails(subject.session.Run({subject.input}, {.cancellation = stop.get_token()}),
        StatusCode::kCancelled);
  Fails(subject.session.Run({subject.input}, {.cancellation = stop.get_token()}),
        StatusCode::kCancelled);
  CHECK(launched == 5);
  subject.CheckRecovered();
}

TEST_CASE("a deadline ends an endless loop, a wait for data and a wait for a turn") {
  Session session = Ok(Ok(Engine::Create({.threads = GENERATE(1, 2)})).Compile(Accumulator()));
  const Tensor one = Filled({1}, 1);
  const auto soon = [] { return Clock::now() + std::chrono::milliseconds(10); };
  Fails(session.Run({one}, {.deadline = Clock::now()}), StatusCode::kDeadlineExceeded);
  CHECK(AllAre(Ok(session.Run({one}, {.deadline = Clock::now() + std::chrono::hours(1)})), 1));
  Fails(session.Run({one}, {.steps = 1LL << 60, .deadline = soon()}),
        StatusCode::kDeadlineExceeded);
  Fails(session.RunOnQueue(std::make_shared<InputQueue>(1), {.deadline = soon()}).Wait(),
        StatusCode::kDeadlineExceeded);

  const RunHandle blocker = session.RunOnQueue(std::make_shared<InputQueue>(1));
  Fails(session.Run({one}, {.deadline = soon()}), StatusCode::kDeadlineExceeded);
  CHECK_FALSE(blocker.done());
  blocker.Cancel();
  Fails(blocker.Wait(), StatusCode::kCancelled);
}

TEST_CASE("cancelling at any moment leaves the session whole") {
  Subject subject(GENERATE(false, true), GENERATE(Granularity::kSegment, Granularity::kKernel), 3);
  for (int round = 0; round < 30; ++round) {
    const RunHandle run = subject.session.RunAsync({subject.input}, {.steps = 1LL << 60});
    std::this_thread::sleep_for(std::chrono::microseconds(round * 40));
    run.Cancel();
    Fails(run.Wait(), StatusCode::kCancelled);
    subject.CheckRecovered();
  }
}

TEST_CASE("an error or an exception in a callback ends the run") {
  Subject subject(false, Granularity::kSegment, 2);
  std::int64_t last = -1;
  const auto throwing = [&](std::int64_t step, const std::vector<Tensor>&) {
    last = step;
    if (step == 2) throw std::runtime_error("from the host");
    return Status();
  };
  Fails(subject.session.Run({subject.input}, {.steps = 9, .on_step = throwing}),
        StatusCode::kFailed, {"from the host"});
  CHECK(last == 2);
  subject.CheckRecovered();
}

TEST_CASE("destroying a session cancels its runs, and handles and outputs outlive the engine") {
  std::vector<RunHandle> runs;
  std::vector<Tensor> kept;
  {
    Session session = Ok(Ok(Engine::Create({.threads = GENERATE(1, 2)})).Compile(Accumulator()));
    kept = Ok(session.Run({Filled({1}, 3)}));
    for (int i = 0; i < 3; ++i)
      runs.push_back(session.RunAsync({Filled({1}, 1)}, {.steps = 1LL << 60}));
  }
  for (const RunHandle& run : runs) {
    run.Cancel();
    Fails(run.Wait(), StatusCode::kCancelled, {"destroyed"});
  }
  CHECK(AllAre(kept, 3));
}

TEST_CASE("a bad index or a divisor of zero fails the step before any variable changes") {
  Rig rig{.accelerator = GENERATE(false, true)};
  Session session =
      Ok(RiggedEngine(rig, {.threads = GENERATE(1, 3)})
             .Compile(ThreeCounters(),
                      {.device = rig.accelerator ? "rigged" : "cpu",
                       .granularity = GENERATE(Granularity::kSegment, Granularity::kKernel)}));
  Ok(session.Run({Integer(2), Integer(1)}));
  Fails(session.Run({Integer(3), Integer(1)}), StatusCode::kFailed,
        {"index 3", "updated no variable"});
  Fails(session.Run({Integer(2), Integer(0)}), StatusCode::kFailed,
        {"division by zero", "updated no variable"});
  CHECK(Counts(session) == Numbers{1, 1, 1});
}

TEST_CASE("an index that only the second of two scatters rejects changes neither variable") {
  const bool by_rows = GENERATE(false, true);
  GraphBuilder g;
  const auto indices = g.Input("i", DType::kInt64, by_rows ? Dims{1, 1} : Dims{1});
  for (const std::int64_t size : {9, 2}) {
    const auto table = g.Variable(std::to_string(size), Filled({size}, 0));
    g.Assign(table, g.Op(by_rows ? "ScatterND" : "ScatterElements",
                         {table, indices, g.Constant(Filled({1}, 1))}));
  }
  g.Output("i", indices);
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build())));
  const Layout layout = Layout::Dense(session.inputs()[0].type.dims);
  Fails(session.Run({Integer(5).View(layout)}), StatusCode::kFailed, {"updated no variable"});
  Ok(session.Run({Integer(1).View(layout)}));
  CHECK(Ok(session.ReadVariable("9")).ToDoubles() == Numbers{0, 1, 0, 0, 0, 0, 0, 0, 0});
}

TEST_CASE("a step that is cancelled at any kernel is applied whole or not at all") {
  const Granularity granularity = GENERATE(Granularity::kSegment, Granularity::kKernel);
  const std::int64_t steps = GENERATE(1, 2);
  std::set<double> outcomes;
  for (int victim = 0; victim < 5; ++victim) {
    std::stop_source stop;
    int launched = 0;
    Rig rig;
    Session session = Ok(
        RiggedEngine(rig, {.threads = 1}).Compile(ThreeCounters(), {.granularity = granularity}));
    rig.before_kernel = [&](const std::string&) {
      if (launched++ == victim) stop.request_stop();
      return Status();
    };
    const Status status =
        session.Run({Integer(0), Integer(1)}, {.steps = steps, .cancellation = stop.get_token()})
            .status();
    const Numbers counts = Counts(session);
    CHECK(counts == Numbers(3, counts[0]));
    CHECK(status.ok() == (counts[0] == static_cast<double>(steps)));
    outcomes.insert(counts[0]);
  }
  CHECK(outcomes == std::set<double>{0, 1});
}

}  // namespace
}  // namespace greenroom::test
