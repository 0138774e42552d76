#pragma once

#include <vector>

#include "scheduler/task_graph.h"

namespace greenroom {

struct StreamAssignment {
  std::vector<TaskId> order;  // One that can run. Each stream runs its tasks in it.
  IdVector<TaskId, StreamId> stream_of;
  IdVector<StreamId, DeviceId> streams;
};

// With several devices, each gets a stream. On the host alone, independent branches get streams of
// their own, up to `threads`, if a simulation says that the step gets shorter.
StreamAssignment AssignStreams(const TaskGraph& graph, size_t device_count, int threads);

}  // namespace greenroom
