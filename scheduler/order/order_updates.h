// Keeps a step whole: what may fail runs before any variable changes.
#pragma once

#include "graph/ir/graph.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// For each node of a kernel graph, whether its operands' values may fail it: an index or a label
// that is out of range, an integer divisor of zero, or anything in a custom kernel. A node does not
// count if an earlier one checks the same indices against the same sizes, as the forward pass does
// for the backward pass.
IdVector<NodeId, bool> FallibleNodes(const Graph& graph);

// Puts a gather of the same indices before each fallible scatter that writes into its variable, so
// that there is a check which is not itself an update.
void CheckBeforeScatters(Graph& graph);

// Makes the updates of variables wait for every fallible task that does not itself need an update.
// With `asynchronous`, where a failure is known only at completion, they wait for that.
void OrderUpdatesAfterChecks(TaskGraph& graph, bool asynchronous);

}  // namespace greenroom
