// What a forked child can do with its parent's engine.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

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

}  // namespace
}  // namespace greenroom::test
