#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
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

// The search ends at the lower bound, or at the first of these.
struct SearchLimits {
  Bytes capacity;  // An arena this small is good enough.
  // Elementary steps, of roughly a nanosecond each. Zero keeps the first placement.
  std::uint64_t work = 200'000'000;
  // Without it, the same buffers and limits always give the same plan.
  std::optional<std::chrono::duration<double>> time;
  int threads = 1;
};

// Gives each buffer an offset, a multiple of `alignment`, so that two which are live together do
// not overlap. The arena is unlimited if the sizes overflow.
Placement PlanOffsets(std::span<const LiveRange> buffers, Bytes alignment,
                      const SearchLimits& limits = {});

}  // namespace greenroom
