#pragma once

#include <vector>

#include "scheduler/order/segments.h"

namespace greenroom {

// The order that a schedule's arrows guarantee among its launches. It keeps a number for each
// segment and stream, and nothing for pairs.
class HappensBefore {
 public:
  explicit HappensBefore(const Schedule& schedule);

  SegmentId SegmentOf(size_t launch) const { return segment_of_[launch]; }
  // Whether `first` is over when `second` starts.
  bool Before(size_t first, size_t second) const;
  // Whether a later segment may run at the same time as this one.
  bool Overlapped(SegmentId segment) const { return horizons_[segment] > segment.index() + 1; }
  // The launch from which on all wait for `launch`.
  size_t Horizon(size_t launch) const;

 private:
  const Schedule& schedule_;
  std::vector<SegmentId> segment_of_;
  // For each stream, one past its latest segment that is over when this one is.
  IdVector<SegmentId, IdVector<StreamId, size_t>> clocks_;
  IdVector<SegmentId, size_t> horizons_;  // One past the last segment that might overlap it.
};

}  // namespace greenroom
