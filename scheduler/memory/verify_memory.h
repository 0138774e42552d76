#pragma once

#include "base/status.h"
#include "scheduler/memory/plan_memory.h"

namespace greenroom {

// Proves the addresses of all inputs, outputs and intermediate tensors safe under the schedule's
// arrows. It takes the uses from the tasks, and of the planner's reasoning only which outputs claim
// to overwrite an input.
Status VerifyMemory(const TaskGraph& graph, const Devices& devices, const Schedule& schedule,
                    const MemoryPlan& plan);

}  // namespace greenroom
