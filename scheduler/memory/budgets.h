#pragma once

#include <algorithm>
#include <optional>

#include "base/status.h"
#include "scheduler/memory/plan_memory.h"

namespace greenroom {

// What a program may take of one type of memory.
struct MemoryLimit {
  Bytes limit;  // The budget, or what the device has if that is less.
  bool is_budget = true;
  Bytes others;      // The weights and variables that are there already.
  Bytes other_step;  // The most that a step of the session's other graphs takes, in its turn.

  Bytes Needed(const DeviceMemory& memory) const {
    return others + memory.persistent_footprint + std::max(memory.step_footprint, other_step);
  }
  bool Fits(const DeviceMemory& memory) const {
    return Needed(memory) <= limit && Needed(memory) != Bytes::Unlimited();
  }
};

// The room for a program that would like `wanted` bytes.
Result<MemoryLimit> MemoryLimitOn(const DeviceLease& device, Bytes wanted, Bytes other_step);

// Refuses a plan that does not fit on one of its devices, or whose weights would leave the first
// one less than `other_step`.
Status CheckBudgets(const TaskGraph& graph, const Devices& devices, const Schedule& schedule,
                    const MemoryPlan& plan, Bytes other_step);

// The smallest budget that such a refusal names.
std::optional<Bytes> BudgetNamedIn(const Status& refusal);
// Such a refusal with another budget in its place.
Status NamingBudget(const Status& refusal, Bytes budget);

// For a refusal that names a budget.
Status SuggestingSwapDirectory(const Status& refusal);

}  // namespace greenroom
