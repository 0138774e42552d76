#pragma once

#include "graph/ir/graph.h"

namespace greenroom {

// Moves the hints of a kernel graph's symbols to typical sizes, as far as its guards allow, and
// without emptying a tensor. Layouts and kernels are chosen at the hints, and those choices should
// not depend on the run that came first, or mistake an open size for 1.
void MoveToTypicalSizes(Graph& graph);

// Writes the simplest form of each open size into the graph, with its present hint.
void SettleSizes(Graph& graph);

// Whether a tensor with open sizes, or a node's result, is empty at the hints.
bool HasEmptyResults(const Graph& graph);

}  // namespace greenroom
