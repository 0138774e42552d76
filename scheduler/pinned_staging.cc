#include "scheduler/pinned_staging.h"

#include "actors/executor.h"
#include "memory/swap_space.h"

namespace greenroom {

Bytes StageInPinnedMemory(Devices& devices, TaskGraph& graph) {
  const auto* const space = dynamic_cast<SwapSpace*>(&devices.front()->device());
  if (space == nullptr) return {};
  const std::shared_ptr<Allocator> allocator = space->host_allocator();
  // Half of the cap is left to the streams, which copy all other host memory through it.
  const size_t runs = graph.variables.empty() ? Executor::kMostOverlappingRuns : 1;
  const Bytes allowance(allocator->stats().limit.count() / 2 / runs);
  const DeviceId pinned(devices.size());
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
      buffer.device = pinned;
      moved += size;
    });
  }
  if (!moved.empty()) devices.Add(devices.front()->WithOtherMemory("pinned", allocator));
  return moved;
}

}  // namespace greenroom
