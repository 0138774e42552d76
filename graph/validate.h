#pragma once

#include "base/status.h"
#include "graph/graph.h"

namespace greenroom {

// Checks the structure of a Model's graph: every value that is read has one source, names of
// inputs and variables are unique, and no edges form a cycle. Then sorts the nodes so that each
// follows what it depends on; nodes that already do keep their order.
Status ValidateAndSort(Graph& graph);

}  // namespace greenroom
