#include "session/engine.h"

#include "base/cpu_count.h"
#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "device/cuda/cuda_backend.h"
#include "scheduler/graph_scheduler.h"
#include "session/state.h"

namespace greenroom {
namespace {

Result<Devices> Reside(DeviceRegistry& registry, GraphId graph, const std::string& device) {
  GR_ASSIGN(const DeviceName chosen, DeviceName::Parse(device));
  Devices devices;
  GR_ASSIGN(devices.emplace_back(), registry.Reside(graph, chosen));
  if (chosen.backend != kCpuBackend) {
    GR_ASSIGN(devices.emplace_back(), registry.Reside(graph, {kCpuBackend}));
  }
  return devices;
}

}  // namespace

Result<Engine> Engine::Create(const EngineOptions& options) {
  if (options.threads < 0 || options.threads > EngineOptions::kMostThreads) {
    return InvalidArgument("threads is {}, and must be from 1 to {}, or 0 for the default",
                           options.threads, EngineOptions::kMostThreads);
  }
  return CatchExceptions([&]() -> Result<Engine> {
    const int threads = options.threads > 0 ? options.threads : AvailableCpuCount();
    auto state = std::make_shared<EngineState>(threads, options);
    GR_TRY(state->registry.RegisterBackend(kCpuBackend, CpuBackend()));
    GR_TRY(state->registry.RegisterBackend(kCudaBackend, CudaBackend()));
    return Engine(std::move(state));
  });
}

Result<Session> Engine::Compile(const Model& model, const CompileOptions& options) const {
  return CatchExceptions([&]() -> Result<Session> {
    auto session = std::make_unique<Session::State>(state_);
    GR_ASSIGN(greenroom::Devices devices, Reside(state_->registry, session->graph, options.device));
    GraphScheduler scheduler(state_->runtime, std::move(devices), options);
    GR_ASSIGN(session->executor, scheduler.Compile(model));
    session->report = scheduler.report();
    for (const auto& [stage, milliseconds, outcome] : session->report.stages) {
      state_->logger.Debug(Format("{}: {} ({:.1f} ms)", stage, outcome, milliseconds));
    }
    if (const auto& ops = session->report.host_fallbacks; !ops.empty()) {
      state_->logger.Warning(Format("{} has no kernel for these, so the host runs them: {}",
                                    options.device, Join(ops)));
    }
    return Session(std::move(session));
  });
}

int Engine::threads() const { return state_->runtime.workers()->threads(); }

std::vector<DeviceDescription> Engine::Devices() const {
  std::vector<DeviceDescription> devices;
  for (const DeviceName& name : state_->registry.Available()) {
    const Result<std::shared_ptr<Device>> device = state_->registry.Open(name);
    devices.push_back({name.ToString(), device.ok() ? (*device)->info().description
                                                    : std::string(device.status().message())});
  }
  return devices;
}

Bytes Engine::Trim() const {
  Bytes released;
  for (const auto& device : state_->registry.OpenDevices()) released += device->allocator()->Trim();
  return released;
}

Status Engine::ReleaseDevice(const std::string& device) const {
  GR_ASSIGN(const DeviceName name, DeviceName::Parse(device));
  return state_->registry.Release(name);
}

Status Engine::ReleaseAllDevices() const { return state_->registry.ReleaseAll(); }

DeviceRegistry& Engine::registry() const { return state_->registry; }

}  // namespace greenroom
