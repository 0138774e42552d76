#include "session/engine.h"

#include <set>

#include "base/cpus.h"
#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "device/cuda/cuda_backend.h"
#include "device/file/file_device.h"
#include "graph/ir/op_def.h"
#include "memory/pool/lent_source.h"
#include "session/c/plugin_backend.h"
#include "session/state.h"

namespace greenroom {
namespace {

Result<std::map<std::string, Backend>> Backends(const std::vector<std::string>& plugins) {
  std::map<std::string, Backend> backends = {{kCpuBackend, CpuBackend()},
                                             {kCudaBackend, CudaBackend()}};
  for (const std::string& path : plugins) {
    GR_ASSIGN(const c::Plugin plugin, c::LoadPlugin(path));
    if (!backends.emplace(plugin.name, plugin.backend).second) {
      return InvalidArgument("the plug-in {} is called {}, as another back end is", Quoted(path),
                             Quoted(plugin.name));
    }
  }
  return backends;
}

Status LendMemory(const std::vector<HostAllocator>& allocators,
                  const std::map<std::string, Backend>& backends, DeviceEnvironment& environment) {
  std::map<DeviceName, HostAllocator> by_device;
  for (const HostAllocator& allocator : allocators) {
    GR_ASSIGN(const DeviceName name, DeviceName::Parse(allocator.device));
    if (!backends.contains(name.backend))
      return InvalidArgument("there is no back end {} for an allocator", Quoted(name.backend));
    if (!allocator.allocate || !allocator.release)
      return InvalidArgument("the allocator for {} needs both functions", name.ToString());
    if (!by_device.emplace(name, allocator).second)
      return InvalidArgument("{} has two allocators", name.ToString());
  }
  environment.memory_source =
      [by_device](const DeviceName& name) -> std::unique_ptr<SegmentSource> {
    const auto found = by_device.find(name);
    if (found == by_device.end()) return nullptr;
    const Bytes alignment(name.backend == kCpuBackend ? 64 : 256);
    return std::make_unique<LentSource>(found->second.allocate, found->second.release, alignment);
  };
  return {};
}

Status CheckNames(const std::vector<CustomOp>& custom_ops) {
  std::set<std::string_view> names;
  for (const CustomOp& op : custom_ops) {
    if (FindOp(op.name) != nullptr || !names.insert(op.name).second) {
      return InvalidArgument(
          "the custom op {} has the name of another op; give it a domain, as in "
          "\"com.example.MyOp\"",
          Quoted(op.name));
    }
  }
  return {};
}

// `release` runs even if a single op has failed.
Status Release(EngineState& state, FunctionRef<Status()> release) {
  return state.Guarded([&] {
    Status status = state.ops.Drain();
    state.ops.ClearCache();
    status.Update(release());
    return status;
  });
}

}  // namespace

Result<Engine> Engine::Create(const EngineOptions& options) {
  if (options.threads < 0 || options.threads > EngineOptions::kMostThreads) {
    return InvalidArgument("threads is {}, and must be from 1 to {}, or 0 for the default",
                           options.threads, EngineOptions::kMostThreads);
  }
  if (options.op_cache_size == 0 || options.op_queue_depth == 0)
    return InvalidArgument("op_cache_size and op_queue_depth must be at least 1");
  return CatchExceptions([&]() -> Result<Engine> {
    GR_TRY(CheckNames(options.custom_ops));
    GR_ASSIGN(const auto backends, Backends(options.plugins));
    DeviceEnvironment environment{nullptr, options.memory_budget, options.allow_tf32,
                                  options.allow_tf32_convolutions.value_or(options.allow_tf32)};
    GR_TRY(LendMemory(options.allocators, backends, environment));
    environment.workers =
        std::make_shared<WorkerPool>(options.threads > 0 ? options.threads : AvailableCpuCount());
    std::shared_ptr<EngineState> state(new EngineState(options, environment), DeleteUnlessForked());
    for (const auto& [name, backend] : backends)
      GR_TRY(state->registry.RegisterBackend(name, backend));
    GR_ASSIGN(state->swap_files, MakeFileDevice(options.swap_directory));
    state->swap_directory = options.swap_directory;
    return Engine(std::move(state));
  });
}

Result<Session> Engine::Compile(Model model, const CompileOptions& options) const {
  return Session::State::Create(state_, nullptr, std::move(model), options);
}

Result<std::vector<OpTensor>> Engine::RunOp(std::string_view op, std::vector<OpTensor> inputs,
                                            const Attributes& attributes,
                                            const OpOptions& options) const {
  return state_->Guarded(
      [&] { return state_->ops.Run({op, std::move(inputs), attributes, options}); });
}

Result<std::vector<TensorType>> Engine::BuildOp(std::string_view op, std::vector<OpTensor> inputs,
                                                const Attributes& attributes,
                                                const OpOptions& options) const {
  return state_->Guarded(
      [&] { return state_->ops.Build({op, std::move(inputs), attributes, options}); });
}

Status Engine::DrainOps() const { return state_->DrainOps(); }

OpStats Engine::op_stats() const {
  return state_->witness.forked() ? OpStats() : state_->ops.stats();
}

int Engine::threads() const { return state_->runtime.workers()->threads(); }

std::vector<DeviceDescription> Engine::Devices() const {
  std::vector<DeviceDescription> devices;
  if (state_->witness.forked()) return devices;
  for (const DeviceName& name : state_->registry.Available()) {
    const Result<std::shared_ptr<Device>> device = state_->registry.Open(name);
    devices.push_back({name.ToString(), device.ok() ? (*device)->info().description
                                                    : std::string(device.status().message())});
  }
  return devices;
}

Result<EngineMemory> Engine::memory(const std::string& device) const {
  return state_->Guarded([&]() -> Result<EngineMemory> {
    GR_ASSIGN(const DeviceName name, DeviceName::Parse(device));
    GR_ASSIGN(const std::shared_ptr<Device> open, state_->registry.FindOpen(name));
    const MemoryStats pool = open == nullptr ? MemoryStats() : open->allocator()->stats();
    return EngineMemory{pool.in_use, pool.reserved - pool.in_use, pool.peak_in_use};
  });
}

Bytes Engine::Trim() const {
  Bytes released;
  if (state_->witness.forked()) return released;
  state_->ops.ClearCache();
  for (const auto& device : state_->registry.OpenDevices()) released += device->allocator()->Trim();
  return released;
}

Status Engine::ReleaseDevice(const std::string& device) const {
  GR_ASSIGN(const DeviceName name, DeviceName::Parse(device));
  return Release(*state_, [&] { return state_->registry.Release(name); });
}

Status Engine::ReleaseAllDevices() const {
  return Release(*state_, [&] { return state_->registry.ReleaseAll(); });
}

DeviceRegistry& Engine::registry() const { return state_->registry; }

}  // namespace greenroom
