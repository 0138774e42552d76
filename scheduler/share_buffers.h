#pragma once

#include <vector>

#include "scheduler/happens_before.h"
#include "scheduler/task_graph.h"

namespace greenroom {

// Which buffers are one stretch of memory. Each stretch is named by one of its buffers, its owner,
// whose kind and size it has.
struct Sharing {
  IdVector<BufferId, Operand> homes;        // The owner, and the offset in it.
  IdVector<BufferId, BufferId> overwrites;  // The input whose place an output takes, if any.
  // For an owner, the launches that touch any of its buffers, ascending.
  IdVector<BufferId, std::vector<size_t>> uses;

  bool Owns(BufferId id) const { return homes[id].buffer == id; }
};

// Parts lie in their groups. An output takes the place of an input where its kernel allows that,
// and every other reader of the input is over by then.
Sharing ShareBuffers(const TaskGraph& graph, const Schedule& schedule, const HappensBefore& order);

}  // namespace greenroom
