#include "session/executable/planned_program.h"

namespace greenroom {

Result<std::shared_ptr<PlannedProgram>> PlannedProgram::Create(const ProgramContext& context,
                                                               Compiler compile) {
  EngineState& engine = *context.engine;
  auto program = std::make_shared<PlannedProgram>(context.engine);
  GR_ASSIGN(Devices devices, LeaseBeside(*context.weights, engine.registry, program->graph_.id));
  GraphScheduler scheduler(engine.runtime, std::move(devices), context.weights, context.options);
  GR_ASSIGN(program->executor_, compile(scheduler));
  program->report_ = std::make_shared<CompileReport>(scheduler.TakeReport());
  for (const auto& [stage, milliseconds, outcome] : program->report_->stages)
    engine.logger.Debug(Format("{}: {} ({:.1f} ms)", stage, outcome, milliseconds));
  return program;
}

}  // namespace greenroom
