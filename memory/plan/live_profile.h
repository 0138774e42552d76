#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "memory/plan/planner.h"

namespace greenroom {

// The bytes that are live at each of `times`, which no buffer outlasts.
std::vector<Bytes> LiveBytes(std::span<const LiveRange> buffers, size_t times);
// The most of those. It is unlimited if the sizes overflow.
Bytes PeakLiveBytes(std::span<const LiveRange> buffers, size_t times);

// The same for lifetimes that keep changing. Every operation takes logarithmic time. Ranges are
// half-open, and sums must stay below 2^63.
class LiveProfile {
 public:
  explicit LiveProfile(size_t times);

  void Add(size_t lower, size_t upper, std::int64_t bytes);
  // Zero for an empty range.
  std::int64_t Peak(size_t lower, size_t upper) const;
  std::int64_t Peak() const { return most_[1]; }

 private:
  size_t leaves_;
  // A binary tree over the times, with its root at 1. What was added to all of a node's range stays
  // in the node, and `most_` includes it.
  std::vector<std::int64_t> added_;
  std::vector<std::int64_t> most_;
};

}  // namespace greenroom
