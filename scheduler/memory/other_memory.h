// Types of memory beside those of the devices that compute. Each is added to `devices` when it is
// first used.
#pragma once

#include <memory>

#include "scheduler/build/task_graph.h"
#include "scheduler/memory/evict_tasks.h"

namespace greenroom {

bool HasPinnedMemory(const Devices& devices);

// Moves the host's ends of transfers into the first device's pinned memory, as far as its cap has
// room, so that the device copies them directly. Returns how much moved.
Bytes StageInPinnedMemory(Devices& devices, TaskGraph& graph);

// An accelerator swaps to its pinned memory, or else to the host's. The host swaps to `files`.
SwapStore OpenSwapStore(Devices& devices, bool accelerated, const std::shared_ptr<Device>& files);

}  // namespace greenroom
