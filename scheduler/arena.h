#pragma once

#include <span>
#include <vector>

#include "base/status.h"
#include "memory/planner.h"
#include "scheduler/segments.h"
#include "scheduler/task_graph.h"

namespace greenroom {

// For each buffer, the launches that touch it, ascending.
using BufferUses = IdVector<BufferId, std::vector<size_t>>;
BufferUses FindUses(const TaskGraph& graph, const Schedule& schedule);

// Places `buffers` in one arena, so that two share bytes only if the schedule's arrows put all uses
// of one before the other is written. It returns no plan that the verifier has not passed.
Result<Placement> PlanArena(const TaskGraph& graph, const Schedule& schedule,
                            const BufferUses& uses, std::span<const BufferId> buffers,
                            Bytes alignment);

}  // namespace greenroom
