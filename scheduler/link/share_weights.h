// Variables and constants that a graph shares, by name, with the others of its session. The caller
// holds Family::compiling.
#pragma once

#include "graph/ir/graph.h"
#include "program/family.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// Gives the variables that the family has their present layouts, and refuses one of another type.
Status AdoptVariableLayouts(Family& family, Graph& graph);

// Points the variables that the family has, and the constants that it has with the very same bytes,
// at its memory, and returns their size. Where it may, it points a mapped constant at its mapping.
Result<Bytes> AdoptStoredBuffers(Family& family, const Devices& devices, TaskGraph& graph);

// Offers those of a graph that was linked to the graphs that follow.
Status PublishStoredBuffers(const TaskGraph& graph, const Devices& devices, Family& family);

}  // namespace greenroom
