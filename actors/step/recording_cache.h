#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "actors/step/step_state.h"
#include "device/stream.h"

namespace greenroom {

// A segment's captured launches. A recording freezes addresses and sizes, so there is one for each
// recent placement of the segment's slots; the pool usually gives the same one on every step.
class RecordingCache {
 public:
  struct Entry {
    std::vector<std::byte*> bases;
    std::weak_ptr<const Sizes> sizes;
    std::unique_ptr<Recording> recording;
  };

  RecordingCache(const Program& program, const Segment& segment);

  // The entry for where the slots are now. Null the first time: that step launches plainly, which
  // also loads the kernels, as a capture could not. The segment's earlier work must be complete.
  Entry* Find(const StepState& step);

 private:
  static constexpr size_t kMostEntries = 4;

  std::vector<SlotId> slots_;
  std::deque<Entry> entries_;
};

}  // namespace greenroom
