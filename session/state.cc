#include "session/state.h"

#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "scheduler/graph_scheduler.h"
#include "session/dynamic/dynamic_graph.h"

namespace greenroom {
namespace {

Result<Devices> LeaseBeside(const WeightStore& weights, DeviceRegistry& registry, GraphId graph) {
  const DeviceLease& home = weights.variables.device();
  GR_ASSIGN(Devices devices, Lease(registry, graph, home.name()));
  if (&home.device() != &devices.front()->device())
    return Unavailable("{} was released; compile the model again", home.name().ToString());
  return devices;
}

}  // namespace

Result<Devices> Lease(DeviceRegistry& registry, GraphId graph, const DeviceName& chosen) {
  Devices devices;
  GR_ASSIGN(devices.emplace_back(), registry.Lease(graph, chosen));
  if (chosen.backend != kCpuBackend) {
    GR_ASSIGN(devices.emplace_back(), registry.Lease(graph, {kCpuBackend}));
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
    const std::shared_ptr<WeightStore>& weights, const CompileOptions& options,
    FunctionRef<Result<std::unique_ptr<Executor>>(GraphScheduler&)> compile) {
  GR_ASSIGN(Devices devices, LeaseBeside(*weights, engine->registry, graph));
  GraphScheduler scheduler(engine->runtime, std::move(devices), weights, options);
  GR_ASSIGN(executor, compile(scheduler));
  report = scheduler.TakeReport();
  for (const auto& [stage, milliseconds, outcome] : report.stages)
    engine->logger.Debug(Format("{}: {} ({:.1f} ms)", stage, outcome, milliseconds));
  return {};
}

Session::State::State(std::shared_ptr<EngineState> owner) : CompiledGraph(std::move(owner)) {}
Session::State::~State() = default;

Result<Session> Session::State::Create(const std::shared_ptr<EngineState>& engine,
                                       std::shared_ptr<WeightStore> weights, Model model,
                                       const CompileOptions& options) {
  return engine->Guarded([&]() -> Result<Session> {
    auto session = std::make_unique<State>(engine);
    if (weights == nullptr) {
      GR_ASSIGN(const DeviceName name, DeviceName::Parse(options.device));
      GR_ASSIGN(std::shared_ptr<DeviceLease> device, engine->registry.Lease(session->graph, name));
      weights = std::make_shared<WeightStore>(std::move(device));
      weights->swap_files = engine->swap_files;
    }
    session->weights = weights;
    session->records_trace = options.record_trace;
    GR_ASSIGN(const Devices devices, LeaseBeside(*weights, engine->registry, session->graph));
    for (const auto& device : devices) session->pools.push_back(device->allocator());

    GR_ASSIGN(const bool is_dynamic, DynamicGraph::IsNeeded(model, options));
    if (is_dynamic) {
      GR_ASSIGN(session->dynamic, DynamicGraph::Create(engine, weights, devices, model, options));
      session->report.memory.resize(1);
      for (const auto& first : session->dynamic->cache.Latest())
        session->report = first->compiled.report;
    } else {
      GR_TRY(session->Compile(weights, options, [&](GraphScheduler& scheduler) {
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
    if (name != nullptr && weights->variables.Find(*name)) return {};
    const std::scoped_lock lock(weights->placing);
    for (const auto& [graph, place] : weights->place_variables) GR_TRY(place());
    return {};
  });
}

void Session::State::Submit(const std::shared_ptr<greenroom::Run>& run) const {
  if (dynamic != nullptr) return dynamic->executor.Submit(run);
  executor->Submit(run);
}

}  // namespace greenroom
