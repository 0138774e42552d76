// The form between a kernel graph and a program: kernels that are built, over buffers that have no
// addresses yet. Views are gone; they live on as the operands' offsets and the kernels' strides.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/program.h"
#include "base/id.h"

namespace greenroom {

using BufferId = Id<struct BufferTag>;
using TaskId = Id<struct TaskTag>;
using Devices = IdVector<DeviceId, std::shared_ptr<Residence>>;

inline constexpr DeviceId kPrimaryDevice(0);
inline DeviceId HostDevice(const Devices& devices) { return DeviceId(devices.size() - 1); }

struct Buffer {
  enum class Kind : std::uint8_t { kTransient, kInput, kOutput, kConstant, kVariable };

  Kind kind = Kind::kTransient;
  std::string name;
  DeviceId device;
  Bytes size;
  // For a constant or a variable: writes its contents into host memory.
  std::function<Status(void*)> fill;
};

struct Operand {
  BufferId buffer;          // Invalid for what is left out.
  std::int64_t offset = 0;  // In bytes.
};

// One launch.
struct Task {
  LaunchInfo info;
  DeviceId device;
  std::unique_ptr<Kernel> kernel;  // Null for a transfer.
  std::optional<Transfer> transfer;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Operand workspace;
  std::vector<TaskId> predecessors;  // By data, control and the reads before an update; ascending.
  double nanoseconds = 0;
  bool uses_all_threads = false;

  template <class Visitor>
  void ForEachOperand(const Visitor& visit) const {
    for (const Operand& operand : inputs) visit(operand);
    for (const Operand& operand : outputs) visit(operand);
    visit(workspace);
  }
};

struct TaskGraph {
  struct Port {
    std::string name;
    TensorType type;
    BufferId buffer;
  };

  IdVector<BufferId, Buffer> buffers;
  IdVector<TaskId, Task> tasks;  // In an order that can run.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> variables;
};

}  // namespace greenroom
