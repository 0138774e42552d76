#pragma once

#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Checks the structure of a Model's graph: every value that is read has one source, names of
// inputs and variables are unique, and no edges form a cycle. Then sorts the nodes so that each
// follows what it depends on; nodes that already do keep their order.
Status ValidateAndSort(Graph& graph);

// Sets InputSpec::decides_shapes in a sorted graph. It stops at ops that end a program.
void MarkInputsThatDecideShapes(Graph& graph);

}  // namespace greenroom
