// Proves a memory plan safe against the order that really runs. It shares no code with the planner
// or the scheduler, on purpose.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/status.h"

namespace greenroom {

// Launches are numbered in an order that could run. The segments partition them, in that order.
struct VerifiedSegment {
  size_t end = 0;  // One past its last launch.
  size_t stream = 0;
  std::vector<size_t> predecessors;  // Earlier segments, which end before this one starts.
};

struct VerifiedBuffer {
  std::string_view name;
  Bytes offset;
  Bytes size;
  std::vector<size_t> uses;  // Launches, ascending. The first one writes it.
};

// Checks that every buffer is aligned and inside the arena, that it is written before its other
// uses, and that wherever two overlap, all uses of one happen before the other is written.
Status VerifyPlan(std::span<const VerifiedSegment> segments,
                  std::span<const VerifiedBuffer> buffers, Bytes arena, Bytes alignment);

}  // namespace greenroom
