#pragma once

#include "base/status.h"
#include "scheduler/compile_options.h"
#include "scheduler/plan_memory.h"

namespace greenroom {

struct Fitted {
  Schedule schedule;
  MemoryPlan plan;
};

// Assigns streams and plans memory. Branches that run side by side hold their tensors side by side,
// so it takes fewer than `compute_streams` where the budget needs that. Refuses what cannot fit.
Result<Fitted> FitTasks(TaskGraph& graph, const Devices& devices, const CompileOptions& options,
                        int compute_streams);

}  // namespace greenroom
