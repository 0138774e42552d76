// Chooses what to keep, what to compute again and what to swap, so that the bytes which are live at
// once stay under a target. It knows sizes and times, and nothing of ops or devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace greenroom {

struct BudgetProblem {
  enum class Home : std::uint8_t {
    kTransient,  // It is written once, and may be dropped or swapped out between its uses.
    kFixed,      // It stays from its first use to its last.
    kStored,     // It lives in the swap store, and is brought in for its uses.
    kElsewhere,  // It is always there, and does not count.
  };
  struct Buffer {
    Bytes size;
    Home home = Home::kTransient;
  };
  // Buffers are named by their indices. None is twice in one list.
  struct Task {
    std::vector<size_t> reads;
    std::vector<size_t> writes;   // Those that it brings into being, its workspace included.
    std::vector<size_t> updates;  // Those of its reads that it changes.
    std::vector<std::pair<size_t, size_t>> reuses;  // A write that may take the place of a read.
    double nanoseconds = 0;
    bool repeatable = false;  // Running it again gives the same writes, and does nothing else.
  };

  std::vector<Buffer> buffers;
  std::vector<Task> tasks;  // In the order in which they run.
  // The time of a copy to or from the swap store, if there is one.
  std::optional<double> swap_nanoseconds_per_byte;
  bool swaps_out = true;  // Whether the store takes transient buffers.

  double SwapNanoseconds(size_t buffer) const {
    constexpr double kLatency = 30'000;
    return kLatency + swap_nanoseconds_per_byte.value_or(0) *
                          static_cast<double>(buffers[buffer].size.count());
  }
};

struct BudgetPlan {
  enum class Kind : std::uint8_t { kRun, kRepeat, kSwapOut, kSwapIn };
  // Tasks run one after the other. A swap starts after the task before it, and goes on beside those
  // that follow until an action waits for it or reads what it brings.
  struct Action {
    Kind kind = Kind::kRun;
    size_t subject = 0;         // A task, or the buffer of a swap.
    std::vector<size_t> after;  // Earlier actions, all of them kSwapOut.
  };

  std::vector<Action> actions;
  double extra_nanoseconds = 0;
};

// The cheapest plan that a few policies find, or nothing. It always gives the same answer. A task
// is never repeated after an update of something that it reads.
std::optional<BudgetPlan> PlanBudget(const BudgetProblem& problem, Bytes target);

// A plan for the lowest target that it finds one for, to within 2%.
std::optional<BudgetPlan> PlanSmallestBudget(const BudgetProblem& problem);

// The most bytes that are live at once if nothing is dropped before its last use.
Bytes PeakWithoutEviction(const BudgetProblem& problem);

}  // namespace greenroom
