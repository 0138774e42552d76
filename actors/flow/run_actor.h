#pragma once

#include <memory>

#include "actors/flow/block_actor.h"
#include "actors/flow/flow_executor.h"

namespace greenroom {

// The root of a flow. For each step of a run it checks the inputs, calls the model's block, and
// hands the outputs over.
class RunActor final : public FlowActor {
 public:
  RunActor(Flow& flow, FlowExecutor& executor) : FlowActor(flow), executor_(executor) {}

  // Returns the run that it had.
  std::shared_ptr<Run> Bind(std::shared_ptr<Run> run) {
    return std::exchange(flow().run, std::move(run));
  }
  void Start();
  void Receive(const Message& message) override;

 private:
  Status OnCall() override;
  Status OnReturn() override;
  void Clear() override;
  std::string Describe() const override { return ""; }
  Status Answer(FlowValues results) override;

  Status BeginStep();
  Status HandOver(FlowValues results);
  Result<RunValue> Detached(FlowValue value) const;

  FlowExecutor& executor_;
  BlockActor* child_ = nullptr;
  std::vector<RunValue> inputs_;
  bool waits_for_batch_ = false;
};

}  // namespace greenroom
