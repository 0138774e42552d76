// Variables and constants that a graph shares, by name, with the others of its session. The caller
// holds WeightStore::compiling.
#pragma once

#include <set>
#include <string>

#include "graph/ir/graph.h"
#include "program/weight_store.h"
#include "scheduler/build/task_graph.h"
#include "scheduler/memory/memory_policy.h"

namespace greenroom {

// Gives the variables that the store has their present layouts, and refuses one of another type.
Status AdoptVariableLayouts(WeightStore& weights, Graph& graph);

// Points the variables that the store has, and the constants that it has with the very same bytes,
// at its memory, and returns their size. Where it may, it points a mapped constant at its mapping.
Result<Bytes> AdoptStoredBuffers(WeightStore& weights, const Devices& devices,
                                 const MemoryPolicy& policy, TaskGraph& graph);

// Offers those of a graph that was linked to the graphs that follow.
Status PublishStoredBuffers(const TaskGraph& graph, const Devices& devices, WeightStore& weights);

// On the host: leaves those of the new variables in `names` that are mapped from a file where they
// are. It follows AdoptStoredBuffers.
Status FindVariableHomes(const std::set<std::string>& names, TaskGraph& graph);

}  // namespace greenroom
