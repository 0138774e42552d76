#pragma once

#include "base/short_list.h"
#include "scheduler/build/task_graph.h"
#include "scheduler/order/happens_before.h"

namespace greenroom {

using Uses = ShortList<size_t, 4>;  // Launches, ascending.

// Which buffers are one stretch of memory. Each stretch is named by one of its buffers, its owner,
// whose kind and size it has.
struct Sharing {
  IdVector<BufferId, Operand> homes;        // The owner, and the offset in it.
  IdVector<BufferId, BufferId> overwrites;  // The input whose place an output takes, if any.
  IdVector<BufferId, Uses> uses;            // For an owner, those of all its buffers.

  bool Owns(BufferId id) const { return homes[id].buffer == id; }
};

// Parts lie in their groups. An output takes the place of an input where its kernel allows that,
// and every other reader of the input is over by then.
Sharing ShareBuffers(const TaskGraph& graph, const Schedule& schedule, const HappensBefore& order);

}  // namespace greenroom
