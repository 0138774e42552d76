#pragma once

#include <memory>

#include "actors/program.h"
#include "scheduler/plan_memory.h"
#include "scheduler/segments.h"
#include "scheduler/task_graph.h"

namespace greenroom {

// Loads the constants and variables onto their devices, and flattens the tasks into a program.
Result<std::unique_ptr<Program>> LinkProgram(const Devices& devices, TaskGraph graph,
                                             Schedule schedule, const MemoryPlan& plan);

}  // namespace greenroom
