#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/logger.h"
#include "base/status.h"
#include "graph/ir/attributes.h"
#include "graph/ir/custom_op.h"
#include "graph/ir/model.h"
#include "scheduler/compile_options.h"
#include "session/op_tensor.h"
#include "session/session.h"

namespace greenroom {

class DeviceRegistry;
struct EngineState;

// Where a device's pool gets its memory. The pool still caches it, and the budget still bounds it.
// Both are called on any thread, for as long as any tensor from the engine lives.
struct HostAllocator {
  std::string device = "cpu";
  std::function<void*(Bytes size, Bytes alignment)> allocate;  // Null if there is none left.
  std::function<void(void* memory, Bytes size)> release;
};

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

  LogSink log_sink;  // In the place of standard error.
  std::vector<HostAllocator> allocators;
  std::vector<std::string> plugins;  // The paths of device back ends; see docs/c-api.md.

  // How many single ops stay compiled, and how many may wait to end before RunOp blocks.
  size_t op_cache_size = 1024;
  size_t op_queue_depth = 64;

  // A folder for swap files. With it, a graph on the CPU may keep tensors, weights and variables
  // there to fit the budget; without it, it only recomputes. It is created if it is missing. The
  // files have no names.
  std::string swap_directory;

  // Overrules `allow_tf32` for convolutions, for which PyTorch has a switch of its own.
  std::optional<bool> allow_tf32_convolutions;

  // RunOp and BuildOp take these by their names, which must differ from those of the built-in ops.
  std::vector<CustomOp> custom_ops;
};

// What an engine holds of one device's memory. The budget bounds the sum of the first two.
struct EngineMemory {
  // Weights, variables, state, the tensors of runs under way, and results that the caller holds.
  Bytes bytes_in_use;
  Bytes bytes_cached;  // Idle, and kept for later requests. Engine::Trim gives back what it can.
  Bytes peak_bytes_in_use;
};

struct DeviceDescription {
  std::string name;  // "cpu:0"
  std::string description;
};

// Threads, devices and their memory pools, shared by the sessions that it compiles. Engines share
// nothing with each other. Copies refer to the same engine, which lives until they and its sessions
// are gone. Thread-safe.
//
// In a forked child, calls on an engine and on all that came from it fail with kUnavailable, or do
// nothing if they cannot fail. Tensors stay readable, and a new engine works.
class Engine {
 public:
  static Result<Engine> Create(const EngineOptions& options = {});

  // Fails with kOutOfMemory, before anything runs, if a step cannot fit the budget. Move the model
  // in if it is no longer needed: each weight is then freed as soon as the session has packed it.
  // Under a budget, the large weights of a loaded model that the caller keeps move to a nameless
  // file, so that they are not resident twice; see docs/api.md.
  Result<Session> Compile(Model model, const CompileOptions& options = {}) const;

  // Queues one op, named as for GraphBuilder::Op or in EngineOptions::custom_ops, behind the
  // earlier ones. It is compiled unless the cache has it for these attributes, types and shapes.
  // Wrong arguments fail here; a kernel's failure or a lack of memory fails the results, those
  // computed from them, and the next drain.
  Result<std::vector<OpTensor>> RunOp(std::string_view op, std::vector<OpTensor> inputs,
                                      const Attributes& attributes = {},
                                      const OpOptions& options = {}) const;
  // Only compiles it into the cache, and gives the types of its results. Inputs need no storage,
  // unless their values decide shapes.
  Result<std::vector<TensorType>> BuildOp(std::string_view op, std::vector<OpTensor> inputs,
                                          const Attributes& attributes = {},
                                          const OpOptions& options = {}) const;
  // Waits for the queued ops, and returns the first of their errors that has not been returned yet.
  // So do reading a result, running a session, reaching its variables and releasing a device.
  Status DrainOps() const;
  OpStats op_stats() const;

  int threads() const;
  std::vector<DeviceDescription> Devices() const;

  // All zero for a device that the engine has not used yet, or has released.
  Result<EngineMemory> memory(const std::string& device = "cpu") const;

  // Empties the cache of single ops, gives the memory that the pools have cached back to the
  // devices, and returns how much.
  Bytes Trim() const;

  // Lets the runs on the device finish (those that read a queue or have several stages are ended),
  // saves its sessions' variables on the host, and frees its memory. Those sessions can run no
  // more; compiling for the device opens it again.
  Status ReleaseDevice(const std::string& device) const;
  Status ReleaseAllDevices() const;

  // For back ends and tests. It is not part of the public API, and may change.
  DeviceRegistry& registry() const;

 private:
  explicit Engine(std::shared_ptr<EngineState> state) : state_(std::move(state)) {}

  std::shared_ptr<EngineState> state_;
};

}  // namespace greenroom
