#include "session/state.h"

#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "scheduler/graph_scheduler.h"
#include "session/dynamic/dynamic_graph.h"

namespace greenroom {
namespace {

Result<Devices> ResideWith(const Family& family, DeviceRegistry& registry, GraphId graph) {
  const Residence& home = family.variables.device();
  GR_ASSIGN(Devices devices, Reside(registry, graph, home.name()));
  if (&home.device() != &devices.front()->device())
    return Unavailable("{} was released; compile the model again", home.name().ToString());
  return devices;
}

}  // namespace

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

CompiledGraph::~CompiledGraph() {
  executor.reset();
  const Status cleared = engine->registry.ClearGraph(graph);
  if (!cleared.ok()) engine->logger.Warning(cleared.message());
}

Status CompiledGraph::Compile(
    const std::shared_ptr<Family>& family, const CompileOptions& options,
    FunctionRef<Result<std::unique_ptr<Executor>>(GraphScheduler&)> compile) {
  GR_ASSIGN(Devices devices, ResideWith(*family, engine->registry, graph));
  GraphScheduler scheduler(engine->runtime, std::move(devices), family, options);
  GR_ASSIGN(executor, compile(scheduler));
  report = scheduler.TakeReport();
  for (const auto& [stage, milliseconds, outcome] : report.stages)
    engine->logger.Debug(Format("{}: {} ({:.1f} ms)", stage, outcome, milliseconds));
  return {};
}

Session::State::State(std::shared_ptr<EngineState> owner) : CompiledGraph(std::move(owner)) {}
Session::State::~State() = default;

Result<Session> Session::State::Create(const std::shared_ptr<EngineState>& engine,
                                       std::shared_ptr<Family> family, Model model,
                                       const CompileOptions& options) {
  return engine->Guarded([&]() -> Result<Session> {
    auto session = std::make_unique<State>(engine);
    if (family == nullptr) {
      GR_ASSIGN(const DeviceName name, DeviceName::Parse(options.device));
      GR_ASSIGN(std::shared_ptr<Residence> device, engine->registry.Reside(session->graph, name));
      family = std::make_shared<Family>(std::move(device));
      family->swap_files = engine->swap_files;
    }
    session->family = family;
    session->records_trace = options.record_trace;
    GR_ASSIGN(const Devices devices, ResideWith(*family, engine->registry, session->graph));
    for (const auto& device : devices) session->pools.push_back(device->allocator());

    GR_ASSIGN(const bool is_dynamic, DynamicGraph::IsNeeded(model, options));
    if (is_dynamic) {
      GR_ASSIGN(session->dynamic, DynamicGraph::Create(engine, family, devices, model, options));
      session->report.memory.resize(1);
      for (const auto& first : session->dynamic->cache.Latest())
        session->report = first->compiled.report;
    } else {
      GR_TRY(session->Compile(family, options, [&](GraphScheduler& scheduler) {
        return scheduler.Compile(std::move(model));
      }));
      WarnOfFallbacks(engine->logger, devices.front()->name(), session->report);
    }
    return Session(std::move(session));
  });
}

Status Session::State::RunToEnd(const std::shared_ptr<greenroom::Run>& run) const {
  GR_TRY(engine->DrainOps());
  // Submitted from inside the pool, so that the first message wakes no other thread.
  Await(*engine->runtime.workers(), *run, [&] { Submit(run); });
  return run->outcome;
}

Status Session::State::ReachVariables(const std::string* name) const {
  GR_TRY(engine->DrainOps());
  return engine->Guarded([&]() -> Status {
    if (name != nullptr && family->variables.Find(*name)) return {};
    const std::scoped_lock lock(family->placing);
    for (const auto& [graph, place] : family->place_variables) GR_TRY(place());
    return {};
  });
}

void Session::State::Submit(const std::shared_ptr<greenroom::Run>& run) const {
  if (dynamic != nullptr) return dynamic->executor.Submit(run);
  executor->Submit(run);
}

}  // namespace greenroom
