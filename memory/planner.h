#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/bytes.h"

namespace greenroom {

// A buffer that is live at the times from `lower` up to, and not including, `upper`.
struct LiveRange {
  size_t lower = 0;
  size_t upper = 0;
  Bytes size;
};

struct Placement {
  std::vector<Bytes> offsets;
  Bytes arena;
  Bytes lower_bound;  // The most bytes that are live at once.
};

// Gives each buffer an offset, a multiple of `alignment`, so that two which are live together do
// not overlap. It takes the better of two greedy placements, and always gives the same answer.
Placement PlanOffsets(std::span<const LiveRange> buffers, Bytes alignment);

}  // namespace greenroom
