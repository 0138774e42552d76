// The host's process forks, or ends, while an engine lives.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "tests/support/deep_trainer.h"
#include "tests/support/graphs.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

// Runs `checks` in a child, and returns the line of the first that failed, or 0. A child that hangs
// is ended by its alarm.
int InChild(const std::function<int()>& checks) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(checks());
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFEXITED(status));
  return WEXITSTATUS(status);
}

#define GR_EXPECT(condition) \
  if (!(condition)) return __LINE__

bool Refused(const Status& status) {
  return status.code() == StatusCode::kUnavailable &&
         status.message().find("forked") != std::string_view::npos;
}

// One of everything that comes from an engine.
struct Belongings {
  Engine engine;
  Session session;
  Session trainer;
  std::vector<Tensor> outputs;
  Tensor variable;
  OpTensor result;
  std::shared_ptr<InputQueue> queue;
  RunHandle reader;
};

TEST_CASE(
    "a child's calls fail and its destructors return, though the parent held the pool's lock") {
  Gate gate;
  std::atomic<bool> stall = false;
  const HostAllocator allocator{.allocate =
                                    [&](Bytes size, Bytes alignment) {
                                      if (stall) gate.Pass();
                                      return std::aligned_alloc(alignment.count(), size.count());
                                    },
                                .release = [](void* memory, Bytes) { std::free(memory); }};
  const Tensor x = Filled({1}, 1);
  const Model model = Chain(1, 1);
  auto all = [&] {
    const Engine engine = Ok(Engine::Create({.threads = 2, .allocators = {allocator}}));
    Session session = Ok(engine.Compile(model, {.record_trace = true}));
    Session trainer = Ok(engine.Compile(Accumulator()));
    const std::vector<Tensor> outputs = Ok(session.Run({x}));
    const Tensor variable = Ok(trainer.ViewVariable("total"));
    const OpTensor result = Ok(engine.RunOp("Neg", {x}))[0];
    const auto queue = std::make_shared<InputQueue>(1);
    const RunHandle reader = trainer.RunOnQueue(queue);
    return std::make_unique<Belongings>(engine, std::move(session), std::move(trainer), outputs,
                                        variable, result, queue, reader);
  }();
  const Tensor large = Filled({1 << 20}, 1);
  stall = true;
  const OpTensor pending = Ok(all->engine.RunOp("Tanh", {large}))[0];
  gate.AwaitArrivals(1);

  CHECK(InChild([&] {
          GR_EXPECT(Refused(all->engine.Compile(model).status()));
          GR_EXPECT(Refused(all->engine.RunOp("Neg", {x}).status()));
          GR_EXPECT(Refused(all->engine.BuildOp("Neg", {x}).status()));
          GR_EXPECT(Refused(all->engine.DrainOps()));
          GR_EXPECT(Refused(all->engine.ReleaseDevice("cpu")));
          GR_EXPECT(Refused(all->engine.ReleaseAllDevices()));
          GR_EXPECT(all->engine.Trim().empty() && all->engine.Devices().empty());
          GR_EXPECT(all->engine.op_stats().cached == 0 && all->session.stats().kernels == 1);
          GR_EXPECT(Refused(all->session.Run({x}).status()));
          GR_EXPECT(Refused(all->session.RunAsync({x}).Wait().status()));
          GR_EXPECT(Refused(all->session.RunOnQueue(all->queue).WaitUntilQueued()));
          GR_EXPECT(Refused(all->session.AddGraph(model).status()));
          GR_EXPECT(Refused(all->session.TraceJson().status()));
          GR_EXPECT(Refused(all->trainer.ReadVariable("total").status()));
          GR_EXPECT(Refused(all->trainer.ViewVariable("total").status()));
          GR_EXPECT(Refused(all->trainer.WriteVariable("total", x)));
          GR_EXPECT(Refused(all->queue->Push({x})));
          GR_EXPECT(Refused(pending.Read().status()));
          all->queue->Close();
          all->reader.Cancel();
          GR_EXPECT(all->reader.done() && Refused(all->reader.Wait().status()));
          GR_EXPECT(AllAre(all->outputs, 2));
          all.reset();
          return 0;
        }) == 0);

#ifndef __SANITIZE_THREAD__  // It lets no child of a process with threads start one.
  CHECK(InChild([&] {
          const Result<Engine> engine = Engine::Create({.threads = 2});
          GR_EXPECT(engine.ok());
          Result<Session> session = engine->Compile(model);
          GR_EXPECT(session.ok());
          const auto outputs = session->RunAsync(all->outputs).Wait();
          GR_EXPECT(outputs.ok() && AllAre(*outputs, 4));
          GR_EXPECT(Refused(engine->RunOp("Neg", {all->result}).status()));
          GR_EXPECT(Refused(all->session.Run({x}).status()));
          return 0;
        }) == 0);
#endif

  gate.Open();
  Ok(pending.Read());
  Ok(all->queue->Push({x}));
  all->queue->Close();
  CHECK(AllAre(Ok(all->reader.Wait()), 1));
}

TEST_CASE("a variable in a swap file is the child's own after a fork") {
  const DeepTrainer trainer{.batch = 8, .width = 128};
  const Engine engine = Ok(Engine::Create(
      {.threads = 1, .memory_budget = Bytes::KiB(400), .swap_directory = ScratchFolder()}));
  Session session = Ok(engine.Compile(trainer.Build()));
  trainer.Train(session, 1);
  std::vector<Tensor> views;
  for (const TensorInfo& variable : session.variables())
    views.push_back(Ok(session.ViewVariable(variable.name)));
  const Numbers before = trainer.Train(session, 0);
  CHECK(InChild([&] {
          for (const Tensor& view : views) std::memset(view.data(), 1, view.type().bytes().count());
          return 0;
        }) == 0);
  CHECK(trainer.Train(session, 0) == before);
}

// Compiles and runs a new shape for ever, as a server's thread might.
[[noreturn]] void Convolve(std::atomic<int>& runs) {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {1, 4, InputSpec::kUnknown, 9});
  g.Output("y", g.Op("Conv", {x, g.Constant(Filled({8, 2, 2, 3}, 1))}, {{"group", 2}}));
  Session session = *Engine::Create({.threads = 2})->Compile(*g.Build(), {.dynamic_shapes = true});
  for (std::int64_t rows = 0;; ++rows) {
    const Tensor input =
        *Tensor::From({1, 4, 2 + rows % 500, 9}, std::vector<float>(36 * (2 + rows % 500)));
    runs += static_cast<int>(session.Run({input}).ok());
  }
}

TEST_CASE("main returns beside a convolution", "[.]") {
  static std::atomic<int> runs = 0;
  std::thread(Convolve, std::ref(runs)).detach();
  while (runs < 1 + getpid() % 5) std::this_thread::yield();
}

TEST_CASE("a process ends well while another thread runs a new shape of a convolution") {
  for (int round = 0; round < 12; ++round) {
    CHECK(InChild([] {
            const char* const no_environment[] = {nullptr};  // Bazel's is for the parent.
            return execle("/proc/self/exe", "child", "--out=/dev/null",
                          "main returns beside a convolution", nullptr, no_environment);
          }) == 0);
  }
}

}  // namespace
}  // namespace greenroom::test
