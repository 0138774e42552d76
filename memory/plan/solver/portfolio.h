#pragma once

#include <span>

#include "memory/plan/solver/effort.h"
#include "memory/plan/solver/parts.h"

namespace greenroom::solver {

struct Budget {
  std::uint64_t work = 0;  // For all threads together.
  Deadline deadline;
  size_t threads = 1;
};

// Improves `packings`, one for each part, until none reaches above `goal`, the highest is proven
// the best there is, or the budget is spent. It always works on the highest part, and the methods
// take turns. With one thread and no deadline, the result depends only on the arguments.
void Improve(std::span<const Part> parts, std::span<Packing> packings, Height goal,
             const Budget& budget);

}  // namespace greenroom::solver
