#pragma once

#include <vector>

#include "scheduler/build/task_graph.h"

namespace greenroom {

struct StreamAssignment {
  std::vector<TaskId> order;  // One that can run. Each stream runs its tasks in it.
  IdVector<TaskId, StreamId> stream_of;
  IdVector<StreamId, DeviceId> streams;
};

// Independent branches on the first device get streams of their own, up to `compute_streams`, if a
// simulation says that the step gets shorter. Beside an accelerator's there is one stream each for
// uploads, downloads and the host's kernels.
StreamAssignment AssignStreams(const TaskGraph& graph, int compute_streams);

}  // namespace greenroom
