// The actors of If, Loop, Scan and SequenceMap.
#pragma once

#include <cstdint>
#include <optional>

#include "actors/flow/block_actor.h"

namespace greenroom {

// Calls a subgraph any number of times, with the values that it captures.
class ControlActor : public FlowActor {
 public:
  using FlowActor::FlowActor;

  // What the next call runs.
  void Assign(const Statement& statement) { statement_ = &statement; }

 protected:
  // Takes the op's own inputs.
  virtual Status Begin(FlowValues inputs) = 0;
  // The arguments of the next call of the subgraph, or none if that was the last.
  virtual Result<std::optional<FlowValues>> Next() = 0;
  virtual Status Collect(FlowValues results) = 0;
  virtual Result<FlowValues> End() = 0;
  virtual void Reset() = 0;

  const Statement& statement() const { return *statement_; }
  const FlowBlock& body() const { return *statement_->bodies[body_].block; }
  void ChooseBody(size_t index) { body_ = index; }
  std::int64_t iteration() const { return iteration_; }

 private:
  Status OnCall() final;
  Status OnReturn() final;
  void Clear() final;
  std::string Describe() const final;
  Status Continue();

  const Statement* statement_ = nullptr;
  size_t body_ = 0;
  std::int64_t iteration_ = 0;
  bool iterating_ = false;
  FlowValues captures_;
  BlockActor* child_ = nullptr;
};

ControlActor* SpawnControlActor(Flow& flow, Statement::Kind kind);
ControlActor* SpawnScanActor(Flow& flow);

}  // namespace greenroom
