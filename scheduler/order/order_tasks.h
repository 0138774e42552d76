#pragma once

#include "scheduler/build/task_graph.h"

namespace greenroom {

// The peak of the first device's intermediate tensors, before any of them share memory.
struct OrderOutcome {
  Bytes before;
  Bytes after;
};

// Puts the tasks in the best of a few orders: among those within 1/256 of the lowest peak, the one
// that frees soonest. So an update runs as soon as its gradient is there.
OrderOutcome OrderTasks(TaskGraph& graph);

}  // namespace greenroom
