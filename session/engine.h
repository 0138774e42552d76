#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/logger.h"
#include "base/status.h"
#include "graph/model.h"
#include "scheduler/compile_options.h"
#include "session/session.h"

namespace greenroom {

class DeviceRegistry;
struct EngineState;

struct EngineOptions {
  static constexpr int kMostThreads = 1024;

  // For actors and kernels together, the waiting caller included. 0 follows the affinity mask and
  // the cgroup quota.
  int threads = 0;
  // The most that the engine holds of each device's memory: weights, variables, intermediate
  // tensors, libraries' scratch space, and the outputs that the caller has not dropped.
  Bytes memory_budget = Bytes::Unlimited();
  LogLevel log_level = LogLevel::kWarning;
  // Lets a GPU round the float32 operands of products and convolutions to 10 bits of mantissa.
  bool allow_tf32 = false;
};

struct DeviceDescription {
  std::string name;  // "cpu:0"
  std::string description;
};

// Threads, devices and their memory pools, shared by the sessions that it compiles. Engines share
// nothing with each other. Copies refer to the same engine, which lives until they and its sessions
// are gone. Thread-safe.
class Engine {
 public:
  static Result<Engine> Create(const EngineOptions& options = {});

  // Fails with kOutOfMemory, before anything runs, if a step cannot fit the budget.
  Result<Session> Compile(const Model& model, const CompileOptions& options = {}) const;

  int threads() const;
  std::vector<DeviceDescription> Devices() const;

  // Gives the memory that the pools have cached back to the devices, and returns how much.
  Bytes Trim() const;

  // Lets the runs on the device finish (those that read a queue are ended), saves its sessions'
  // variables on the host, and frees its memory. Those sessions can run no more; compiling for the
  // device opens it again.
  Status ReleaseDevice(const std::string& device) const;
  Status ReleaseAllDevices() const;

  // For back ends and tests. It is not part of the public API, and may change.
  DeviceRegistry& registry() const;

 private:
  explicit Engine(std::shared_ptr<EngineState> state) : state_(std::move(state)) {}

  std::shared_ptr<EngineState> state_;
};

}  // namespace greenroom
