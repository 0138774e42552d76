#pragma once

#include <memory>

#include "actors/run/executor.h"
#include "scheduler/graph_scheduler.h"
#include "session/state.h"

namespace greenroom {

// What the programs of one session have in common.
struct ProgramContext {
  std::shared_ptr<EngineState> engine;
  std::shared_ptr<WeightStore> weights;
  Devices devices;  // The session's own leases.
  CompileOptions options;
};

// One program, with its actors and its memory on the engine's devices.
class PlannedProgram {
 public:
  using Compiler = FunctionRef<Result<std::unique_ptr<Executor>>(GraphScheduler&)>;

  // `compile` gets a scheduler for the session's device. It may give null if nothing is left to
  // run.
  static Result<std::shared_ptr<PlannedProgram>> Create(const ProgramContext& context,
                                                        Compiler compile);

  explicit PlannedProgram(std::shared_ptr<EngineState> engine) : graph_(std::move(engine)) {}

  Executor* executor() const { return executor_.get(); }
  const std::shared_ptr<const CompileReport>& report() const { return report_; }

 private:
  GraphRegistration graph_;
  std::unique_ptr<Executor> executor_;
  std::shared_ptr<const CompileReport> report_;
};
using PlannedPrograms = std::vector<std::shared_ptr<PlannedProgram>>;

}  // namespace greenroom
