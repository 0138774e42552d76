#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "actors/run/run.h"
#include "actors/run/trace.h"
#include "actors/system/runtime.h"
#include "program/program.h"
#include "program/weight_store.h"

namespace greenroom {

struct StepState;

// Runs one program. Each run in progress has a set of actors to itself, so runs overlap; the sets
// are kept for later runs. The runs of all of a weight store's programs that have variables take
// turns, in order. Thread-safe.
class Executor {
 public:
  static constexpr size_t kMostOverlappingRuns = 64;

  Executor(ActorRuntime& runtime, std::shared_ptr<WeightStore> weights,
           std::unique_ptr<const Program> program, bool record_trace);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  // Cancels the runs, waits for them, and closes the program's leases.
  ~Executor();

  // Builds and links the first set of actors. Call it once, before anything else, while holding
  // WeightStore::compiling.
  Status Link();

  const Program& program() const { return *program_; }
  const Trace* trace() const { return trace_.get(); }
  const std::shared_ptr<WeightStore>& weights() const { return weights_; }
  VariableStore& variables() { return weights_->variables; }

  // The run always ends, with `done` set, even if it cannot start.
  void Submit(const std::shared_ptr<Run>& run);

  // Whether it has no run, under way or waiting.
  bool IsIdle() const;

  // For the actors: the run that `step` served is over.
  void Finish(StepState& step);

 private:
  Status Admit(Run& run);

  Result<StepState*> TakeStepLocked();
  Status AddStepLocked();
  void Rouse(const Run& run);
  void Complete(Run& run);
  // A release drains the runs, except those that read a queue, which might never end.
  void Interrupt(const DeviceName& device);
  std::vector<std::shared_ptr<Run>> StopAdmitting();

  ActorRuntime& runtime_;
  const std::shared_ptr<WeightStore> weights_;
  const std::unique_ptr<const Program> program_;
  const std::unique_ptr<Trace> trace_;
  const std::shared_ptr<const Bytes> step_footprint_ =
      std::make_shared<Bytes>(program_->planned.step_footprint);
  std::vector<std::shared_ptr<const ActorRef>> memory_managers_;
  std::atomic<int> turns_ = 0;
  std::atomic<bool> shutting_down_ = false;

  RunQueue own_queue_;
  RunQueue& queue_;  // Its mutex guards what follows.
  std::vector<std::unique_ptr<StepState>> steps_;
  std::vector<StepState*> idle_;
  bool interrupted_ = false;
};

// Checks the options that every run has.
Status CheckRunOptions(const RunOptions& options);
// Makes the run's deadline and its token of cancellation abort it.
void Watch(ActorRuntime& runtime, const std::shared_ptr<Run>& run);
// Ends a run, and tells whoever waits for it.
void Publish(ActorRuntime& runtime, Run& run);

// Works on this thread until `run` is done, after calling `start`.
void Await(WorkerPool& workers, const Run& run, FunctionRef<void()> start);

}  // namespace greenroom
