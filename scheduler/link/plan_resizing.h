#pragma once

#include "program/resize_plan.h"
#include "scheduler/memory/plan_memory.h"

namespace greenroom {

// For a graph with open sizes, whose launches and addresses are numbered as LinkProgram does.
ResizePlan PlanResizing(const TaskGraph& graph, const Schedule& schedule, const MemoryPlan& plan);

}  // namespace greenroom
