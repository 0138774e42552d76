#pragma once

#include <vector>

#include "memory/plan/solver/problem.h"

namespace greenroom::solver {

// Items that can be packed without regard to any others, from `base` upwards.
struct Part {
  Problem problem;
  Height base = 0;
};

// Splits where no item lives across a moment. An item that lives through all of a part loses
// nothing at its bottom, so it goes there, which may let the rest split again. The offsets of such
// items are written to `offsets`, by id; every other item is in one of the parts.
std::vector<Part> SplitIntoParts(const Problem& whole, std::vector<Height>& offsets);

}  // namespace greenroom::solver
