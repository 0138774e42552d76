#include "device/registry.h"

#include "base/errors.h"

namespace greenroom {

DeviceRegistry::~DeviceRegistry() { std::ignore = ReleaseAll(); }

Status DeviceRegistry::RegisterBackend(const std::string& name, Backend backend) {
  const std::scoped_lock lock(mutex_);
  const auto open = runtimes_.lower_bound({name});
  if (open != runtimes_.end() && open->first.backend == name) {
    return InvalidArgument("the back end {} is in use, and cannot be replaced", Quoted(name));
  }
  backends_[name] = std::move(backend);
  return {};
}

std::vector<DeviceName> DeviceRegistry::Available() const {
  const std::scoped_lock lock(mutex_);
  std::vector<DeviceName> names;
  for (const auto& [name, backend] : backends_) {
    for (int id = 0, count = backend.device_count(); id < count; ++id) names.push_back({name, id});
  }
  return names;
}

Result<const Backend*> DeviceRegistry::BackendLocked(const std::string& name) const {
  if (const auto backend = backends_.find(name); backend != backends_.end())
    return &backend->second;
  std::vector<std::string> known;
  known.reserve(backends_.size());
  for (const auto& entry : backends_) known.push_back(entry.first);
  return Unavailable("there is no back end {}; this build has {}", Quoted(name), Join(known));
}

Result<DeviceRegistry::Runtime*> DeviceRegistry::OpenLocked(const DeviceName& name) {
  if (const auto open = runtimes_.find(name); open != runtimes_.end()) return &open->second;
  GR_ASSIGN(const Backend* const backend, BackendLocked(name.backend));
  GR_ASSIGN(std::unique_ptr<Device> device,
            CatchExceptions([&] { return backend->create(name.id, environment_); }));
  return &runtimes_.emplace(name, Runtime{std::move(device)}).first->second;
}

Result<std::shared_ptr<Device>> DeviceRegistry::Open(const DeviceName& name) {
  const std::scoped_lock lock(mutex_);
  GR_ASSIGN(const Runtime* const runtime, OpenLocked(name));
  return runtime->device;
}

std::vector<std::shared_ptr<Device>> DeviceRegistry::OpenDevices() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Device>> devices;
  devices.reserve(runtimes_.size());
  for (const auto& [name, runtime] : runtimes_) devices.push_back(runtime.device);
  return devices;
}

Result<std::shared_ptr<Device>> DeviceRegistry::FindOpen(const DeviceName& name) const {
  const std::scoped_lock lock(mutex_);
  GR_TRY(BackendLocked(name.backend).status());
  const auto open = runtimes_.find(name);
  return open == runtimes_.end() ? nullptr : open->second.device;
}

GraphId DeviceRegistry::NewGraphId() {
  const std::scoped_lock lock(mutex_);
  return GraphId{++last_graph_};
}

Result<std::shared_ptr<DeviceLease>> DeviceRegistry::Lease(GraphId graph, const DeviceName& name) {
  const std::scoped_lock lock(mutex_);
  GR_ASSIGN(Runtime* const runtime, OpenLocked(name));
  std::shared_ptr<DeviceLease>& lease = runtime->leases[graph];
  if (lease == nullptr) lease = std::make_shared<DeviceLease>(name, runtime->device);
  return lease;
}

Status DeviceRegistry::AddWriteBackHook(const DeviceName& name,
                                        std::function<Status()> write_back) {
  const std::scoped_lock lock(mutex_);
  GR_ASSIGN(Runtime* const runtime, OpenLocked(name));
  runtime->write_backs.push_back(std::move(write_back));
  return {};
}

Status DeviceRegistry::ClearGraph(GraphId graph) {
  std::vector<std::shared_ptr<DeviceLease>> leases;
  std::unique_lock lock(mutex_);
  for (const auto& [name, runtime] : runtimes_) {
    if (runtime.leases.contains(graph)) leases.push_back(runtime.leases.at(graph));
  }
  lock.unlock();
  Status status;
  for (const auto& lease : leases) status.Update(lease->Close());
  // They stay listed while they drain, so that a release of their device waits for them too.
  lock.lock();
  for (auto& [name, runtime] : runtimes_) runtime.leases.erase(graph);
  return status;
}

Status DeviceRegistry::Release(const DeviceName& name) {
  const std::scoped_lock releasing(release_mutex_);
  std::unique_lock lock(mutex_);
  const auto entry = runtimes_.extract(name);
  lock.unlock();
  if (entry.empty()) return {};
  const Runtime& runtime = entry.mapped();
  Status status;
  for (const auto& [graph, lease] : runtime.leases) lease->Drain();
  for (const auto& write_back : runtime.write_backs) status.Update(CatchExceptions(write_back));
  for (const auto& [graph, lease] : runtime.leases) status.Update(lease->Close());
  runtime.device->allocator()->Trim();
  return status;
}

Status DeviceRegistry::ReleaseAll() {
  std::vector<DeviceName> names;
  {
    const std::scoped_lock lock(release_mutex_, mutex_);
    for (const auto& [name, runtime] : runtimes_) names.push_back(name);
  }
  Status status;
  for (const DeviceName& name : names) status.Update(Release(name));
  return status;
}

}  // namespace greenroom
