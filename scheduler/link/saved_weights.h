#pragma once

#include "graph/ir/precompiled.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// Fills packed constants from a saved executable, and returns their size. Another version or
// processor may pack otherwise, so one constant of each form is packed again and compared.
Result<Bytes> AdoptPackedWeights(const Precompiled& saved, TaskGraph& graph);

}  // namespace greenroom
