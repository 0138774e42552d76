// The form between a kernel graph and a program: kernels that are built, over buffers that have no
// addresses yet. Views are gone; they live on as the operands' offsets and the kernels' strides.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/id.h"
#include "base/short_list.h"
#include "program/program.h"

namespace greenroom {

using BufferId = Id<struct BufferTag>;
using TaskId = Id<struct TaskTag>;

inline constexpr DeviceId kPrimaryDevice(0);

struct Buffer {
  enum class Kind : std::uint8_t { kTransient, kInput, kOutput, kConstant, kVariable };

  enum class Origin : std::uint8_t { kComputed, kRecomputed, kSwappedIn };

  Kind kind = Kind::kTransient;
  std::string name;
  DeviceId device;
  Bytes size;
  // For a constant or a variable: writes its contents into host memory.
  std::function<Status(void*)> fill;
  // What `fill` reads and the form that it writes, if those two decide every byte.
  std::weak_ptr<void> source;
  std::string form;
  bool immutable = false;  // The source never changes.
  bool packed = false;     // The form is a kernel's own.
  // Or where it already is, if another graph of the session put it on the device.
  std::shared_ptr<std::byte> resident;
  std::shared_ptr<void> strings;  // What the elements of a constant point to.
  bool donated = false;           // An input that may be overwritten.
  bool streamed = false;          // A constant or a variable that lives in the swap store.
  bool borrowed = false;          // It is streamed from where the host has mapped it.
  Origin origin = Origin::kComputed;
  OpenSize open;  // If it is open, `size` is its value at the sizes that are being planned for.

  // A group is made of parts that lie at fixed offsets in it. Touching it touches them all.
  BufferId group;
  Bytes offset;
  int height = 0;  // 0 unless it is a group; then one more than its highest part's.

  Dim bytes() const { return open.is_open() ? open.bytes : Dim(size.count()); }
  // Whether it has memory of its own within a step, and so is free to move.
  bool plain() const { return kind == Kind::kTransient && !group.valid() && height == 0; }
};

struct Operand {
  BufferId buffer;          // Invalid for what is left out.
  std::int64_t offset = 0;  // In bytes.
  const SizeExpr* open_offset = nullptr;

  Dim symbolic_offset() const { return open_offset != nullptr ? Dim(open_offset) : Dim(offset); }
};

// One launch.
struct Task {
  LaunchInfo info;
  DeviceId device;
  std::shared_ptr<const Kernel> kernel;  // Null for a transfer.
  RecipeId recipe;                       // Valid if the kernel depends on open sizes.
  std::optional<Transfer> transfer;
  ShortList<Operand, 2> inputs;
  ShortList<Operand, 1> outputs;
  Operand workspace;
  ShortList<TaskId> predecessors;  // By data, control and the reads before an update; ascending.
  double nanoseconds = 0;
  bool uses_all_threads = false;
  bool repeatable = false;  // It has no effect but its outputs, which depend on its inputs alone.
  bool collective = false;  // Its kernel is a CollectiveKernel.
  bool fallible = false;    // See FallibleNodes.
  bool ends_segment = false;
  bool awaited_to_completion = false;  // As in Segment, for the one that holds it.

  ShortList<Reuse, 2> reuses;        // Those of the kernel's that its operands allow.
  std::vector<size_t> accumulators;  // Outputs that no task clears yet.
  std::vector<BufferId> groups;      // Those of its contiguous operands, which it touches whole.

  void SortPredecessors();  // And drops those that repeat.

  // What the kernel is given.
  template <class Visitor>
  void ForEachOperand(const Visitor& visit) const {
    for (const Operand& operand : inputs) visit(operand);
    for (const Operand& operand : outputs) visit(operand);
    visit(workspace);
  }
  // What it touches. A buffer may come several times.
  template <class Visitor>
  void ForEachBuffer(const Visitor& visit) const {
    ForEachOperand([&](const Operand& operand) {
      if (operand.buffer.valid()) visit(operand.buffer);
    });
    for (const BufferId group : groups) visit(group);
  }
};

struct TaskGraph {
  struct Port {
    std::string name;
    TensorType type;
    BufferId buffer;
    Layout layout;  // A variable's.
    Shape dims;
  };

  IdVector<BufferId, Buffer> buffers;
  IdVector<TaskId, Task> tasks;  // In an order that can run.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> variables;
  // Both are null if all sizes are fixed.
  std::shared_ptr<const Symbols> symbols;
  std::shared_ptr<const KernelRecipes> recipes;
  bool ports_on_device = false;  // Of an accelerator.

  // Gives everything that is open its value at the first of `sizes`. A kernel's workspace need not
  // grow with them, so it gets the most that it takes at any.
  Status Resize(std::span<const SizeValues> all_sizes, const Devices& devices);
  // The outermost group that `buffer` is in, or itself, and where it starts there.
  Operand Outermost(BufferId buffer) const;
  // Lays `parts`, which are transient and in no group, end to end at multiples of `alignment`, with
  // `guard` bytes of the group's own before and after them.
  BufferId Group(std::string name, std::span<const BufferId> parts, Bytes alignment,
                 Bytes guard = {});
  // Keeps the tasks of `order`, which must be one that can run, and numbers them anew.
  void Reorder(std::span<const TaskId> order);
};

}  // namespace greenroom
