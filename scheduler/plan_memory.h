#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "scheduler/segments.h"
#include "scheduler/task_graph.h"

namespace greenroom {

// What a program takes of one device's memory.
struct DeviceMemory {
  Bytes constants;
  Bytes variables;
  Bytes scratch;  // The arena; at kernel granularity, the peak of the tensors when run in order.
  Bytes outputs;
  // As the pool rounds them: the first two, and the last two.
  Bytes persistent_footprint;
  Bytes step_footprint;

  Bytes footprint() const { return persistent_footprint + step_footprint; }
};

struct MemoryPlan {
  IdVector<SlotId, Slot> slots;  // The fixed ones have no base yet.
  IdVector<BufferId, Address> addresses;
  IdVector<DeviceId, DeviceMemory> devices;
};

// Gives every buffer an address, proves the arenas safe with the verifier, and tells each of the
// schedule's segments what to request and release.
Result<MemoryPlan> PlanMemory(const TaskGraph& graph, const Devices& devices,
                              Granularity granularity, Schedule& schedule);

// Refuses a plan that cannot fit its devices' budgets, or their memory, beside the weights that
// they already hold.
Status CheckBudgets(const TaskGraph& graph, const Devices& devices, const MemoryPlan& plan);

}  // namespace greenroom
