#include "scheduler/memory/other_memory.h"

#include "actors/run/executor.h"

namespace greenroom {
namespace {

// A model, not a measurement: a PCIe link, and the copy of a file's pages on a busy processor.
constexpr double kBusNanosecondsPerByte = 1.0 / 12;
constexpr double kFileNanosecondsPerByte = 1;

std::shared_ptr<Allocator> PinnedMemory(const Devices& devices) {
  return devices.front()->device().pinned_allocator();
}

DeviceId Enlist(Devices& devices, std::shared_ptr<DeviceLease> memory) {
  for (const DeviceId id : devices.ids()) {
    if (devices[id]->allocator() == memory->allocator()) return id;
  }
  return devices.Add(std::move(memory));
}

DeviceId EnlistPinned(Devices& devices) {
  return Enlist(devices, devices.front()->WithOtherMemory("pinned", PinnedMemory(devices)));
}

}  // namespace

bool HasPinnedMemory(const Devices& devices) { return PinnedMemory(devices) != nullptr; }

Bytes StageInPinnedMemory(Devices& devices, TaskGraph& graph) {
  const std::shared_ptr<Allocator> allocator = PinnedMemory(devices);
  if (allocator == nullptr) return {};
  // A host that views a variable takes it for the device's memory, which can reach pinned memory.
  for (const TaskGraph::Port& variable : graph.variables) {
    DeviceId& home = graph.buffers[variable.buffer].device;
    if (home != kPrimaryDevice) home = EnlistPinned(devices);
  }
  // Half of the cap is left to the streams, which copy all other host memory through it.
  const size_t runs = graph.variables.empty() ? Executor::kMostOverlappingRuns : 1;
  const Bytes allowance(allocator->stats().limit.count() / 2 / runs);
  DeviceId pinned;
  Bytes moved;
  for (const Task& task : graph.tasks) {
    if (!task.transfer) continue;
    task.ForEachBuffer([&](BufferId id) {
      Buffer& buffer = graph.buffers[id];
      const Bytes size = allocator->Footprint(buffer.size);
      if (!buffer.plain() || buffer.device == kPrimaryDevice || buffer.device == pinned ||
          moved + size > allowance) {
        return;
      }
      if (!pinned.valid()) pinned = EnlistPinned(devices);
      buffer.device = pinned;
      moved += size;
    });
  }
  return moved;
}

SwapStore OpenSwapStore(Devices& devices, bool accelerated, const std::shared_ptr<Device>& files) {
  if (accelerated) {
    const DeviceId memory = PinnedMemory(devices) != nullptr ? EnlistPinned(devices) : DeviceId(1);
    return SwapStore{memory, kPrimaryDevice, kBusNanosecondsPerByte};
  }
  const DeviceId id = Enlist(devices, std::make_shared<DeviceLease>(DeviceName{"swap"}, files));
  return SwapStore{id, id, kFileNanosecondsPerByte};
}

}  // namespace greenroom
