#include "session/state.h"

#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "scheduler/graph_scheduler.h"

namespace greenroom {

Result<Devices> Reside(DeviceRegistry& registry, GraphId graph, const DeviceName& chosen) {
  Devices devices;
  GR_ASSIGN(devices.emplace_back(), registry.Reside(graph, chosen));
  if (chosen.backend != kCpuBackend) {
    GR_ASSIGN(devices.emplace_back(), registry.Reside(graph, {kCpuBackend}));
  }
  return devices;
}

void WarnOfFallbacks(const Logger& logger, const DeviceName& device, const CompileReport& report) {
  if (report.host_fallbacks.empty()) return;
  logger.Warning(Format("{} has no kernel for these, so the host runs them: {}", device.ToString(),
                        Join(report.host_fallbacks)));
}

Result<Session> Session::State::Compile(const std::shared_ptr<EngineState>& engine,
                                        std::shared_ptr<Family> family, const Model& model,
                                        const CompileOptions& options) {
  return engine->Guarded([&]() -> Result<Session> {
    auto session = std::make_unique<State>(engine);
    GR_ASSIGN(const DeviceName name, family != nullptr ? family->variables.device().name()
                                                       : DeviceName::Parse(options.device));
    GR_ASSIGN(Devices devices, Reside(engine->registry, session->graph, name));
    if (family == nullptr) {
      family = std::make_shared<Family>(devices.front());
      family->swap_files = engine->swap_files;
    }
    if (&family->variables.device().device() != &devices.front()->device())
      return Unavailable("{} was released; compile the model again", name.ToString());

    GraphScheduler scheduler(engine->runtime, std::move(devices), family, options);
    GR_ASSIGN(session->executor, scheduler.Compile(model));
    session->report = scheduler.TakeReport();
    for (const auto& [stage, milliseconds, outcome] : session->report.stages)
      engine->logger.Debug(Format("{}: {} ({:.1f} ms)", stage, outcome, milliseconds));
    WarnOfFallbacks(engine->logger, name, session->report);
    return Session(std::move(session));
  });
}

}  // namespace greenroom
