#include "device/registry.h"

#include <thread>

#include "base/errors.h"
#include "tests/support/graphs.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

TEST_CASE("a device is created once, on first use, and several coexist") {
  Rig rig{.accelerator = true};
  std::atomic<int> created = 0;
  Backend counted = RiggedBackend(rig);
  counted.create = [&, create = counted.create](int id, const DeviceEnvironment& environment) {
    ++created;
    return create(id, environment);
  };
  const Engine engine = Ok(Engine::Create());
  Ok(engine.registry().RegisterBackend("rigged", counted));
  CHECK(created == 0);

  const Model model = Chain(2, 4);
  const Tensor input = Filled({4}, 1);
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> users;
    for (int i = 0; i < 8; ++i) {
      users.emplace_back([&, i] {
        Result<Session> session = engine.Compile(model, {.device = Format("rigged:{}", i % 2)});
        const auto outputs = session.ok() ? session->Run({input}) : session.status();
        if (outputs.ok() && AllAre(*outputs, 3)) ++right;
      });
    }
  }
  CHECK(right == 8);
  CHECK(created == 2);
  Fails(engine.registry().RegisterBackend("rigged", counted), StatusCode::kInvalidArgument,
        {"in use"});
  Fails(engine.Compile(model, {.device = "tpu"}), StatusCode::kUnavailable, {"\"tpu\"", "rigged"});
  Fails(engine.Compile(model, {.device = "cpu:1"}), StatusCode::kUnavailable, {"cpu:1"});
  Fails(engine.Compile(model, {.device = "cpu:x"}), StatusCode::kInvalidArgument, {"cpu:x"});
}

TEST_CASE("clearing a graph frees its memory on all devices, and no other graph's") {
  Rig rig{.accelerator = true, .missing_ops = {"MatMul"}};
  const Engine engine = RiggedEngine(rig, {.log_level = LogLevel::kOff});
  Session other = Ok(engine.Compile(Accumulator(), {.device = "rigged"}));
  const Bytes others = StatsOf(engine, "rigged").in_use;
  {
    GraphBuilder g;
    const auto weights = g.Constant(Filled({4, 4}, 1));
    g.Output("y", g.Op("Mul", {g.Op("MatMul", {g.Input("x", DType::kFloat32, {4, 4}), weights}),
                               weights}));
    Session split = Ok(engine.Compile(Ok(g.Build()), {.device = "rigged"}));
    CHECK(split.Describe().find("Left to the host\n  MatMul") != std::string::npos);
    CHECK(split.Describe().find("CopyActor") != std::string::npos);
    CHECK(AllAre(Ok(split.Run({Filled({4, 4}, 2)})), 8));
    CHECK(StatsOf(engine, "rigged").in_use > others);
    CHECK_FALSE(StatsOf(engine).in_use.empty());
  }
  CHECK(StatsOf(engine, "rigged").in_use == others);
  CHECK(StatsOf(engine).in_use.empty());
  CHECK(AllAre(Ok(other.Run({Filled({1}, 5)})), 5));
}

TEST_CASE("a release drains the work, then runs the hooks, then frees the memory") {
  Gate gate;
  Rig rig{.before_kernel = [&](const std::string&) { return gate.Pass(), Status(); },
          .accelerator = true};
  const Engine engine = RiggedEngine(rig, {.threads = 2});
  Session session = Ok(engine.Compile(Accumulator(), {.device = "rigged"}));
  Session bystander = Ok(engine.Compile(Accumulator()));
  const auto pool = Ok(engine.registry().Open({"rigged"}))->allocator();
  const RunHandle running = session.RunAsync({Filled({1}, 1)}, {.steps = 5});
  const RunHandle queued = session.RunAsync({Filled({1}, 10)});
  const RunHandle starved = session.RunOnQueue(std::make_shared<InputQueue>(1));
  gate.AwaitArrivals(1);

  bool drained_at_hook = false;
  Ok(engine.registry().AddWriteBackHook({"rigged"},
                                        [] { return Failed("the first hook failed"); }));
  Ok(engine.registry().AddWriteBackHook({"rigged"}, [&] {
    drained_at_hook = running.done() && queued.done() && !pool->stats().persistent.empty();
    return Status();
  }));
  Status released;
  std::jthread releaser([&] { released = engine.ReleaseDevice("rigged"); });
  Fails(starved.Wait(), StatusCode::kUnavailable, {"rigged:0 was released"});
  gate.Open();
  releaser.join();

  Fails(released, StatusCode::kFailed, {"the first hook failed"});
  CHECK(drained_at_hook);
  CHECK(pool->stats().reserved.empty());
  CHECK(AllAre(Ok(queued.Wait()), 15));
  CHECK(AllAre({Ok(session.ReadVariable("total"))}, 15));
  Fails(session.Run({Filled({1}, 1)}), StatusCode::kUnavailable, {"compile the model again"});
  CHECK(AllAre(Ok(bystander.Run({Filled({1}, 2)})), 2));
  CHECK(
      AllAre(Ok(Ok(engine.Compile(Accumulator(), {.device = "rigged"})).Run({Filled({1}, 4)})), 4));
}

TEST_CASE("releases may race with compilations and runs") {
  Rig rig{.accelerator = true};
  const Engine engine = RiggedEngine(rig, {.threads = 2});
  const Model model = Accumulator();
  const Tensor input = Filled({1}, 1);
  std::atomic<int> sound = 0;
  {
    const std::jthread releaser([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && engine.ReleaseAllDevices().ok())
        std::this_thread::sleep_for(std::chrono::microseconds(300));
    });
    std::vector<std::jthread> users;
    for (const char* device : {"cpu", "rigged", "rigged:1"}) {
      users.emplace_back([&, device] {
        for (int i = 0; i < 60; ++i) {
          Result<Session> session = engine.Compile(model, {.device = device});
          const auto outputs =
              session.ok() ? session->Run({input}, {.steps = 3}) : session.status();
          if (outputs.ok() ? AllAre(*outputs, 3)
                           : outputs.status().code() == StatusCode::kUnavailable)
            ++sound;
        }
      });
    }
  }
  CHECK(sound == 180);
}

}  // namespace
}  // namespace greenroom::test
