// Between a task graph and the budget planner: the problem that it poses, and the tasks that a plan
// comes to.
#pragma once

#include <optional>
#include <vector>

#include "memory/budget/budget_planner.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// Where the first device swaps to.
struct SwapStore {
  DeviceId memory;
  DeviceId copier;  // Whose streams do the copies.
  double nanoseconds_per_byte = 0;
  bool is_writable = true;  // Otherwise it has only the borrowed variables.
};

// The problem's buffers and tasks are the graph's, in their order. The streamed ones are its
// stored buffers. A kernel that uses all threads has `threads`.
BudgetProblem PoseBudgetProblem(const TaskGraph& graph, Bytes alignment, int threads,
                                const std::optional<SwapStore>& store);

// The graph with the plan's repeats and swaps, as one chain with the swaps beside it. Each time
// that a buffer comes back it is a new one.
TaskGraph ApplyBudgetPlan(const TaskGraph& graph, const BudgetPlan& plan,
                          const std::optional<SwapStore>& store);

}  // namespace greenroom
