#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/status.h"
#include "base/worker_pool.h"
#include "device/kernel.h"
#include "device/stream.h"
#include "memory/pool/allocator.h"
#include "memory/pool/segment_source.h"

namespace greenroom {

struct DeviceName {
  std::string backend;
  int id = 0;

  static Result<DeviceName> Parse(std::string_view text);  // "cpu", "cuda:1"
  std::string ToString() const;
  friend auto operator<=>(const DeviceName&, const DeviceName&) = default;
};

struct DeviceInfo {
  std::string description;
  bool host_accessible = true;  // Whether the host can read and write the device's memory.
  Bytes alignment = Bytes(64);
  // How many streams of kernels can usefully run at once; 0 if that is the engine's thread count.
  int compute_streams = 0;
  bool has_quantized_kernels = false;   // All those of graph/kernel_ops/quantized_ops.h.
  bool groups_attention_heads = false;  // See graph/kernel_ops/fused_ops.h.
};

// What a back end implements for each of its devices. Thread-safe. Streams and kernels must not
// outlive their device; the allocators may.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;
  virtual std::shared_ptr<Allocator> allocator() const = 0;
  // Host memory that the device copies to and from directly, and so swaps to. Null if it has none.
  virtual std::shared_ptr<Allocator> pinned_allocator() const { return nullptr; }
  // What the device could still give, beyond what the pool holds.
  virtual Result<Bytes> AvailableMemory() const = 0;
  virtual Result<std::unique_ptr<Stream>> CreateStream() = 0;
  // Waits for the work that the host has queued on the device, on whichever streams.
  virtual void AwaitHostsWork() {}

  // Whether there is a kernel for `node`, a kernel op of `graph`. It must be cheap.
  virtual bool Supports(const Graph& graph, const Node& node) const = 0;
  // For a node that it supports.
  virtual Result<BuiltKernel> BuildKernel(const KernelRequest& request) = 0;
};

// Lets `queue` put work on a new stream, and blocks until that work has ended.
inline Status RunAndWait(Device& device, FunctionRef<Status(Stream&)> queue) {
  GR_ASSIGN(const std::unique_ptr<Stream> stream, device.CreateStream());
  Status status = queue(*stream);
  status.Update(Synchronize(*stream));
  return status;
}

// What the engine lends to its devices.
struct DeviceEnvironment {
  std::shared_ptr<WorkerPool> workers;
  Bytes memory_budget = Bytes::Unlimited();  // For each device.
  bool allow_tf32 = false;
  bool allow_tf32_convolutions = allow_tf32;
  // The host's own memory for a device's pool. Unset, or giving null, it leaves the back end's.
  std::function<std::unique_ptr<SegmentSource>(const DeviceName&)> memory_source;
};

struct Backend {
  std::function<int()> device_count;
  std::function<Result<std::unique_ptr<Device>>(int id, const DeviceEnvironment&)> create;
};

}  // namespace greenroom
