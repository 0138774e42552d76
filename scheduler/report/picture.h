#pragma once

#include <vector>

#include "memory/plan/plan_picture.h"
#include "scheduler/memory/plan_memory.h"

namespace greenroom {

// A picture of each arena of the plan. Time is counted in launches.
std::vector<PlanPicture> PictureArenas(const TaskGraph& graph, const Devices& devices,
                                       const Schedule& schedule, const MemoryPlan& plan);

// What was recomputed and swapped, and what that costs, in one line.
std::string DescribeEvictions(const TaskGraph& graph, double slowdown);

}  // namespace greenroom
