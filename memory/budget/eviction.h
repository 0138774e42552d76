// The first half of the budget planner: it acts the tasks out with limited memory, and evicts what
// costs least to get back whenever that runs out.
#pragma once

#include <optional>
#include <vector>

#include "memory/budget/budget_planner.h"
#include "memory/plan/planner.h"

namespace greenroom {

struct EvictionPolicy {
  // How much a distant next use speaks for evicting a buffer: an exponent, from 0 to 1.
  double foresight = 0;
  // How much of the time of its evicted neighbours counts against it. They are computed again in
  // any case, but long stretches of them need much memory at once.
  double neighbours = 0;
};

// Time is counted in the tasks that run, repeats included.
struct Evictions {
  struct Swap {
    bool out = false;
    size_t buffer = 0;
    size_t earliest = 0;  // It may start just before the task at this time.
    size_t due = 0;       // The task at this time needs it to be over.
    bool firm = false;    // That task changes the buffer, so more memory would not let it go on.
  };

  std::vector<BudgetPlan::Action> tasks;
  std::vector<Swap> swaps;
  // What is in memory when, if every swap takes no time and is just due.
  std::vector<LiveRange> stays;
};

std::optional<Evictions> Evict(const BudgetProblem& problem, Bytes target, EvictionPolicy policy);

}  // namespace greenroom
