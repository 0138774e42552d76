#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "device/device.h"
#include "device/device_lease.h"

namespace greenroom {

enum class GraphId : std::uint64_t {};

// An engine's back ends, and the devices that it has opened. Thread-safe. The calls that drain work
// must not come from a run's callback or from a hook.
class DeviceRegistry {
 public:
  explicit DeviceRegistry(DeviceEnvironment environment) : environment_(std::move(environment)) {}
  DeviceRegistry(const DeviceRegistry&) = delete;
  DeviceRegistry& operator=(const DeviceRegistry&) = delete;
  ~DeviceRegistry();

  // It replaces an earlier back end of that name, unless that has a device open.
  Status RegisterBackend(const std::string& name, Backend backend);
  // Every device of every back end, open or not.
  std::vector<DeviceName> Available() const;

  // Creates the device on first use, and again after a release.
  Result<std::shared_ptr<Device>> Open(const DeviceName& name);
  std::vector<std::shared_ptr<Device>> OpenDevices() const;
  // Null if the device is not open, and an error if there is no such back end.
  Result<std::shared_ptr<Device>> FindOpen(const DeviceName& name) const;

  GraphId NewGraphId();
  // Opens the device, and gives the graph's place on it.
  Result<std::shared_ptr<DeviceLease>> Lease(GraphId graph, const DeviceName& name);
  // `write_back` runs once, when the device is released: after its work has drained, and before any
  // of its memory goes.
  Status AddWriteBackHook(const DeviceName& name, std::function<Status()> write_back);

  // Closes the graph's leases on all devices.
  Status ClearGraph(GraphId graph);
  // Closes every lease on the device, runs its hooks and gives its memory back. They finish
  // even if a hook fails, and return the first error.
  Status Release(const DeviceName& name);
  Status ReleaseAll();

 private:
  struct Runtime {
    std::shared_ptr<Device> device;
    std::map<GraphId, std::shared_ptr<DeviceLease>> leases;
    std::vector<std::function<Status()>> write_backs;
  };

  Result<const Backend*> BackendLocked(const std::string& name) const;
  Result<Runtime*> OpenLocked(const DeviceName& name);

  const DeviceEnvironment environment_;
  std::mutex release_mutex_;  // Held through a release, so that a second one waits for it.
  mutable std::mutex mutex_;
  std::map<std::string, Backend> backends_;
  std::map<DeviceName, Runtime> runtimes_;
  std::uint64_t last_graph_ = 0;
};

}  // namespace greenroom
