#pragma once

#include <map>
#include <vector>

#include "memory/plan/planner.h"
#include "scheduler/build/task_graph.h"
#include "scheduler/compile_options.h"
#include "scheduler/memory/arena.h"
#include "scheduler/memory/share_buffers.h"
#include "scheduler/order/segments.h"

namespace greenroom {

// What a program takes of one type of memory.
struct DeviceMemory {
  Bytes constants;
  Bytes variables;
  Bytes shared;   // Constants and variables that the session's other graphs had put there.
  Bytes mapped;   // Constants that are read from their files. Under a budget they are copied.
  Bytes scratch;  // The arena; at kernel granularity, the peak of the tensors when run in order.
  Bytes scratch_bound;  // No placement of these tensors, in this order, takes less.
  Bytes outputs;
  // In the pool's pages: what it adds of constants and variables, and what a step takes.
  Bytes persistent_footprint;
  Bytes step_footprint;
  Bytes scratch_footprint;  // A part of the last.

  Bytes peak() const { return constants + variables + shared + scratch + outputs; }
  Bytes footprint() const { return persistent_footprint + step_footprint; }
};

struct MemoryPlan {
  IdVector<SlotId, Slot> slots;  // The fixed ones have no base yet, unless they are shared.
  IdVector<BufferId, Address> addresses;
  IdVector<DeviceId, DeviceMemory> devices;
  Sharing sharing;
  std::map<SlotId, std::vector<Stacked>> stacks;  // Of the arenas, if sizes are open.
};

// Gives every buffer an address, and tells each of the schedule's segments what to request and
// release. VerifyMemory proves the result.
MemoryPlan PlanMemory(const TaskGraph& graph, const Devices& devices, Granularity granularity,
                      const SearchLimits& limits, Schedule& schedule);

}  // namespace greenroom
