#pragma once

#include <memory>

#include "program/program.h"
#include "scheduler/build/task_graph.h"
#include "scheduler/memory/plan_memory.h"
#include "scheduler/order/segments.h"

namespace greenroom {

// Loads the constants and variables onto their devices, and moves the tasks into a program. The
// buffers of `graph` then say where they reside.
Result<std::unique_ptr<Program>> LinkProgram(const Devices& devices, bool accelerated,
                                             TaskGraph& graph, Schedule schedule,
                                             const MemoryPlan& plan);

}  // namespace greenroom
