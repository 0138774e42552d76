#include "session/state.h"

#include <optional>

#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "session/executable/executable.h"
#include "session/kept_weights.h"
#include "session/saved_options.h"

namespace greenroom {

Result<Devices> LeaseBeside(const WeightStore& weights, DeviceRegistry& registry, GraphId graph) {
  const DeviceLease& home = weights.variables.device();
  GR_ASSIGN(Devices devices, Lease(registry, graph, home.name()));
  if (&home.device() != &devices.front()->device())
    return Unavailable("{} was released; compile the model again", home.name().ToString());
  return devices;
}

Result<Devices> Lease(DeviceRegistry& registry, GraphId graph, const DeviceName& chosen) {
  Devices devices;
  GR_ASSIGN(devices.emplace_back(), registry.Lease(graph, chosen));
  if (chosen.backend != kCpuBackend) {
    GR_ASSIGN(devices.emplace_back(), registry.Lease(graph, {kCpuBackend}));
  }
  return devices;
}

void WarnOfFallbacks(const Logger& logger, const DeviceName& device,
                     const std::vector<std::string>& ops) {
  if (ops.empty()) return;
  logger.Warning(Format("{} has no kernel for these, so the host runs them: {}", device.ToString(),
                        Join(ops)));
}

GraphRegistration::~GraphRegistration() {
  const Status cleared = engine->registry.ClearGraph(id);
  if (!cleared.ok()) engine->logger.Warning(cleared.message());
}

Session::State::State(std::shared_ptr<EngineState> owner) : GraphRegistration(std::move(owner)) {}
Session::State::~State() = default;

Result<Session> Session::State::Create(const std::shared_ptr<EngineState>& engine,
                                       std::shared_ptr<WeightStore> weights, Model model,
                                       const CompileOptions& options) {
  return engine->Guarded([&]() -> Result<Session> {
    auto session = std::make_unique<State>(engine);
    if (weights == nullptr) {
      GR_ASSIGN(const DeviceName name, DeviceName::Parse(options.device));
      GR_ASSIGN(std::shared_ptr<DeviceLease> device, engine->registry.Lease(session->id, name));
      weights = std::make_shared<WeightStore>(std::move(device));
      weights->swap_files = engine->swap_files;
      weights->has_swap_directory = !engine->swap_directory.empty();
    }
    session->weights = weights;
    session->options = WithSavedOptions(model, options);
    GR_ASSIGN(const Devices devices, LeaseBeside(*weights, engine->registry, session->id));
    for (const auto& device : devices) session->pools.push_back(device->allocator());

    std::optional<KeptWeights> kept;
    if (session->pools.front()->stats().limit != Bytes::Unlimited())
      kept.emplace(model, KeptWeights::Keeper::kHost, engine->swap_directory, engine->logger);
    GR_ASSIGN(session->executable,
              Executable::Create({engine, weights, devices, session->options}, std::move(model)));
    if (kept) kept->DropPages();
    const PlannedPrograms first = session->executable->Latest();
    session->report = first.empty() ? std::make_shared<CompileReport>(CompileReport{
                                          .memory = IdVector<DeviceId, DeviceMemory>(1)})
                                    : first.front()->report();
    return Session(std::move(session));
  });
}

Status Session::State::RunToEnd(const std::shared_ptr<greenroom::Run>& run) const {
  GR_TRY(engine->DrainOps());
  // Submitted from inside the pool, so that the first message wakes no other thread.
  Await(*engine->runtime.workers(), *run, [&] { executable->Submit(run); });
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

}  // namespace greenroom
