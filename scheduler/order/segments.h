#pragma once

#include <vector>

#include "program/program.h"
#include "scheduler/build/task_graph.h"
#include "scheduler/compile_options.h"
#include "scheduler/order/assign_streams.h"

namespace greenroom {

struct Schedule {
  std::vector<TaskId> launches;
  IdVector<SegmentId, Segment> segments;  // Ranges of `launches`, with arrows but no memory yet.
  IdVector<StreamId, DeviceId> streams;
};

// Cuts each stream before a task that waits for another stream, after one that another stream waits
// for, and around transfers. At kernel granularity it cuts everywhere.
Schedule CutSegments(const TaskGraph& graph, const StreamAssignment& assignment,
                     Granularity granularity);

}  // namespace greenroom
