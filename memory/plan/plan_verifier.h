// Proves a memory plan safe against the order that really runs. It shares no code with the planner
// or the scheduler, on purpose.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/short_list.h"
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
  ShortList<size_t, 4> uses;  // Launches, ascending. The first one writes it, unless it is given.
  size_t region = 0;
  bool given = false;  // It has its contents before the first launch.
  bool kept = false;   // It must have them after the last.
  // The buffer that its first use may overwrite while reading it, if both are the very same bytes.
  std::optional<size_t> overwrites;
  std::vector<size_t> updates;  // Those of its uses that write it again, ascending.
};

// A stretch of memory that overlaps no other.
struct VerifiedRegion {
  Bytes size;
  Bytes alignment;
};

// Checks that every buffer is aligned and inside its region, that it is written before its other
// uses, that no use runs beside an update, and that wherever two overlap, all uses of one happen
// before the other is written.
Status VerifyPlan(std::span<const VerifiedSegment> segments,
                  std::span<const VerifiedBuffer> buffers, std::span<const VerifiedRegion> regions);
// With one region.
Status VerifyPlan(std::span<const VerifiedSegment> segments,
                  std::span<const VerifiedBuffer> buffers, Bytes arena, Bytes alignment);

}  // namespace greenroom
