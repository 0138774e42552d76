#pragma once

#include "memory/plan/solver/effort.h"
#include "memory/plan/solver/problem.h"
#include "memory/plan/solver/random.h"

namespace greenroom::solver {

// Lowers a packing where it is highest: the items within a window of time are packed again by the
// exact search, around the others. The cost depends on the windows, not on the problem's length.
// For one thread. `problem`, `random` and `effort` must outlive it.
class WindowRepair {
 public:
  WindowRepair(const Problem& problem, Random& random, Effort& effort);

  // Brings the items down towards `goal`, the highest first, until one will not move. The result is
  // never higher than `packing`.
  Packing Lower(Packing packing, Height goal);

 private:
  void Repack(Span window, Height ceiling, std::vector<Height>& offsets);
  void FindOverlapping(size_t node, Span leaves, Span window, std::vector<size_t>& found) const;

  const Problem& problem_;
  Random& random_;
  Effort& effort_;
  std::vector<size_t> last_end_;  // A binary tree over the items: the latest end below each node.
};

}  // namespace greenroom::solver
