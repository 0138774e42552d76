#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "actors/flow/flow.h"

namespace greenroom {

class ControlActor;

// Runs a block's statements in order. A value is dropped at its last use, so its memory is back in
// the pool before the next statement asks for any.
class BlockActor final : public FlowActor {
 public:
  using FlowActor::FlowActor;

  // What the next call runs.
  void Assign(const FlowBlock& block) { block_ = &block; }

 private:
  Status OnCall() override;
  Status OnReturn() override;
  void Clear() override;
  std::string Describe() const override { return ""; }

  Status Advance();
  // Returns whether it has to wait.
  Result<bool> StartStage(const Statement& statement, FlowValues arguments);
  void Submit(std::vector<Tensor> inputs);
  FlowValues StageResults(Run* part);  // Null if the stage has no program.
  FlowValues Gather(const std::vector<Source>& sources);
  void Store(const std::vector<RegisterId>& places, FlowValues results);

  const FlowBlock* block_ = nullptr;
  size_t next_ = 0;
  IdVector<RegisterId, FlowValue> registers_;

  // What it is waiting for: a child, or a run of a program.
  FlowActor* child_ = nullptr;
  std::shared_ptr<const StageProgram> program_;
  std::shared_ptr<Run> part_;
  std::optional<std::vector<Tensor>> spare_inputs_;  // If it may be tried again.
  std::vector<bool> on_device_;                      // Of the stage's inputs.

  std::array<ControlActor*, Statement::kKinds> control_actors_{};
};

}  // namespace greenroom
