#pragma once

#include "scheduler/task_graph.h"

namespace greenroom {

// Moves the host's ends of transfers into the first device's pinned memory, as far as its cap has
// room, so that the device copies them directly. If any moves, that memory is added to `devices`.
// Returns how much moved.
Bytes StageInPinnedMemory(Devices& devices, TaskGraph& graph);

}  // namespace greenroom
