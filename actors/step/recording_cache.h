#pragma once

#include <list>
#include <memory>
#include <vector>

#include "actors/step/step_state.h"
#include "device/stream.h"

namespace greenroom {

// A segment's captured launches. A recording freezes sizes and addresses, so there is an entry for
// each recent shape and arena. Once an input or an output has been seen to move, the launches that
// touch it are left out of the recordings, and its later moves cost nothing.
class RecordingCache {
 public:
  struct Piece {
    size_t begin;
    size_t end;
    bool is_recordable;
    std::unique_ptr<Recording> recording;
  };

  RecordingCache(const Program& program, const Segment& segment);

  // The segment's launches, in pieces whose recordings the caller makes. Null the first time: that
  // step launches plainly, which also loads the kernels, as a capture could not. The segment's
  // earlier work must be complete.
  std::vector<Piece>* Find(const StepState& step);

 private:
  static constexpr size_t kMostEntries = 32;

  struct Entry {
    std::shared_ptr<const Sizes> sizes;  // Its kernels own what the recordings launch.
    std::vector<std::byte*> bases;       // Of `slots_`.
    std::vector<Piece> pieces;
  };

  // Whether the entry serves the step, if need be with more ports counted as moving.
  bool Serves(const Entry& entry, const StepState& step);
  std::vector<Piece> Cut() const;

  const Program& program_;
  const Segment& segment_;
  std::vector<SlotId> slots_;
  IdVector<SlotId, bool> moves_;
  std::list<Entry> entries_;  // The last one used comes first.
};

}  // namespace greenroom
