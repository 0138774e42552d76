#pragma once

#include "base/status.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// Adds the tasks that zero the kernels' accumulators, and returns how many. Accumulators that
// follow each other form a group with one fill, as long as their longer lives do not raise the
// peak.
Result<size_t> ClearAccumulators(const Devices& devices, TaskGraph& graph);

}  // namespace greenroom
