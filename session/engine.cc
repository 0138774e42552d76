#include "session/engine.h"

#include "base/cpu_count.h"
#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "device/cuda/cuda_backend.h"
#include "session/state.h"

namespace greenroom {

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
  return Session::State::Compile(state_, nullptr, model, options);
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
