#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace greenroom {

// How many bytes are live at each of some times. Every operation takes logarithmic time. Ranges are
// half-open, and sums must stay below 2^63.
class LiveProfile {
 public:
  explicit LiveProfile(size_t times);

  void Add(size_t lower, size_t upper, std::int64_t bytes);
  // Zero for an empty range.
  std::int64_t Peak(size_t lower, size_t upper) const;
  std::int64_t Peak() const { return most_[1]; }
  size_t TimeOfPeak() const;  // The earliest.

 private:
  size_t leaves_;
  // A binary tree over the times, with its root at 1. What was added to all of a node's range stays
  // in the node, and `most_` includes it.
  std::vector<std::int64_t> added_;
  std::vector<std::int64_t> most_;
};

}  // namespace greenroom
