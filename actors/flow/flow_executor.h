#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/flow/stage_programs.h"
#include "actors/run/run.h"
#include "actors/system/runtime.h"
#include "device/device_lease.h"

namespace greenroom {

class Flow;
class HostTensors;
class RunActor;

// What a run's inputs are held to.
Status CheckInputCount(const std::vector<InputSpec>& specs, size_t count);
Status CheckInputType(const InputSpec& spec, const TensorType& type);

// Runs a block, as an Executor runs a program. Each run in progress has a tree of actors to itself,
// and the trees are kept for later runs. Thread-safe.
class FlowExecutor {
 public:
  // Runs are held to `inputs`. `devices` are the session's leases, with the host's last.
  // With `takes_turns`, whole runs go one after the other, first in, first out.
  FlowExecutor(ActorRuntime& runtime, std::shared_ptr<const FlowBlock> block,
               std::vector<InputSpec> inputs, StagePrograms& programs,
               std::vector<std::shared_ptr<DeviceLease>> devices, bool takes_turns);
  FlowExecutor(const FlowExecutor&) = delete;
  FlowExecutor& operator=(const FlowExecutor&) = delete;
  // Cancels the runs, waits for them, and closes the leases.
  ~FlowExecutor();

  // Makes a release of a device end the runs that read a queue. Call it once, first.
  Status Link();

  const FlowBlock& block() const { return *block_; }
  const std::vector<InputSpec>& inputs() const { return inputs_; }

  // The run always ends, with `done` set, even if it cannot start.
  void Submit(const std::shared_ptr<Run>& run);
  // For the actors: the run that `tree` served is over.
  void Finish(RunActor& tree);

 private:
  struct Tree {
    std::unique_ptr<Flow> flow;
    RunActor* root;
  };

  Status Admit(const std::shared_ptr<Run>& run);
  // Ends `run` if it is waiting for its turn.
  void Withdraw(const Run& run);
  std::vector<std::shared_ptr<Run>> StopAdmitting();

  ActorRuntime& runtime_;
  const std::shared_ptr<const FlowBlock> block_;
  const std::vector<InputSpec> inputs_;
  StagePrograms& programs_;
  const std::vector<std::shared_ptr<DeviceLease>> devices_;
  const std::unique_ptr<HostTensors> host_;
  const bool takes_turns_;
  std::atomic<int> turns_ = 0;

  std::mutex mutex_;
  std::vector<Tree> trees_;
  std::vector<RunActor*> idle_;
  std::deque<std::shared_ptr<Run>> waiting_;
  bool interrupted_ = false;
};

}  // namespace greenroom
