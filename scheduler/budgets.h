#pragma once

#include "base/status.h"
#include "scheduler/plan_memory.h"

namespace greenroom {

// What a program may take of one type of memory.
struct Room {
  Bytes limit;  // The budget, or what the device has if that is less.
  bool is_budget = true;
  Bytes others;  // The weights and variables that are there already.

  bool Fits(const DeviceMemory& memory) const {
    const Bytes needed = memory.footprint() + others;
    return needed <= limit && needed != Bytes::Unlimited();
  }
};

// The room for a program that would like `wanted` bytes.
Result<Room> RoomOn(const Residence& device, Bytes wanted);

// Refuses a plan that does not fit on one of its devices.
Status CheckBudgets(const TaskGraph& graph, const Devices& devices, const Schedule& schedule,
                    const MemoryPlan& plan);

// The smallest budget that such a refusal names.
std::optional<Bytes> BudgetNamedIn(const Status& refusal);

}  // namespace greenroom
