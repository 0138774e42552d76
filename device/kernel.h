#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/status.h"
#include "device/stream.h"
#include "graph/ir/graph.h"
#include "graph/tensor/layout.h"

namespace greenroom {

struct KernelPlan;

// A node for which a device is asked to build a kernel.
struct KernelRequest {
  const Graph& graph;
  const Node& node;
  // How each input lies now, from its first element on.
  std::vector<Layout> layouts;
  // The kernel will be built again for other sizes, and its packings must then be the same.
  bool resizable = false;
  // For those later builds: the first one's plan. Where a kernel departs from its memory orders,
  // copies make up for that.
  const KernelPlan* planned = nullptr;

  bool has(size_t i) const { return i < node.inputs.size() && node.inputs[i].valid(); }
  const TensorType& input(size_t i) const { return graph.type(node.inputs[i]); }
  const TensorType& output(size_t i = 0) const { return graph.type(node.outputs[i]); }
  // Only Kernel::Pack may read its elements.
  const Tensor* constant(size_t i) const { return graph.constant(node.inputs[i]); }
};

// A constant input in a format that only the kernel knows, prepared once at compile time.
struct Packing {
  // Each `count` positions along `axis` become the next `size` bytes, whatever the others hold.
  struct Slices {
    size_t axis = 0;
    std::int64_t count = 0;
    Bytes size;
  };

  size_t input = 0;
  Bytes size;
  std::string format;  // Kernels that pack one constant in the same format share the result.
  std::optional<Slices> slices;  // If set, Kernel::Pack also takes a run of them alone.
};

// An output that may take the memory of an input. The scheduler allows it if nothing later reads
// the input, both have the same strides and element size, and the kernel's other inputs from that
// buffer are exactly the same elements and are offered too.
struct Reuse {
  size_t output = 0;
  size_t input = 0;
};

// Operands that must lie end to end, as those of a fused collective do. Each starts at the device's
// alignment, and `guard` bytes before the first and after the last belong to the kernel too.
struct Contiguity {
  bool of_outputs = false;
  std::vector<size_t> operands;
  Bytes guard;
};

// What a kernel needs from the scheduler, and what the scheduler should know of it.
struct KernelPlan {
  std::string implementation;  // For reports.
  // The layouts that it reads. Where one differs from the request's, the scheduler makes a copy.
  // Each of those, and each output's, is dense in some order.
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
  std::vector<Packing> packings;
  Bytes workspace;
  double nanoseconds = 0;  // A rough time on one thread.
  bool uses_all_threads = false;

  std::vector<Reuse> reuses;
  std::vector<Contiguity> contiguous;
  std::vector<size_t> accumulators;  // Outputs that must be all zero bits when it is launched.
};

// For a kernel that can write its output in any memory order: the planned one, or else `preferred`.
inline Dims OutputOrderOr(const KernelRequest& request, Dims preferred) {
  return request.planned != nullptr ? request.planned->outputs[0].MemoryOrder()
                                    : std::move(preferred);
}

struct LaunchArgs {
  Stream& stream;
  // Each points at the first element; it is null for an optional input that was left out.
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  void* workspace;

  template <class T>
  const T* in(size_t i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <class T>
  T* out(size_t i = 0) const {
    return static_cast<T*>(outputs[i]);
  }
};

// One node's work on one device, for fixed shapes and layouts. Immutable: runs that overlap launch
// the same kernel at once. It allocates no tensor memory.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Queues the work on the stream. An error that only the work can find may come from the stream.
  virtual Status Launch(const LaunchArgs& args) const = 0;

  // Whether a stream may record one launch and replay that instead of calling Launch again.
  virtual bool replayable() const { return true; }

  // Writes `constant`, for one of the plan's packings, into host memory.
  virtual Status Pack(size_t /*input*/, const Tensor& /*constant*/, void* /*to*/) const {
    return {StatusCode::kFailed, "the kernel packs no input"};
  }
};

struct BuiltKernel {
  std::unique_ptr<Kernel> kernel;
  KernelPlan plan;
};

}  // namespace greenroom
