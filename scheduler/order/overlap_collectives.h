#pragma once

#include <cstddef>

#include "scheduler/build/task_graph.h"

namespace greenroom {

// Reorders the tasks, as little as it takes, so that each collective starts as early as it can and
// nothing waits for it while there is other work. What reads its result comes once `lag` further
// collectives have started, or when one of those needs it. A small lag holds fewer buckets at once.
void OverlapCollectives(TaskGraph& graph, size_t lag);

}  // namespace greenroom
