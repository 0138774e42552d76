#pragma once

#include <optional>
#include <vector>

#include "actors/step/memory_aware_actor.h"
#include "actors/step/recording_cache.h"

namespace greenroom {

// Launches a segment's kernels in a tight loop, over the addresses that the planner fixed. On a
// stream that can record, it captures that loop once and replays it from then on.
class KernelActor final : public MemoryAwareActor {
 public:
  KernelActor(StepState& step, SegmentId id);

 private:
  Status LaunchOn(Stream& stream) override;
  void Record(Stream& stream, RecordingCache::Piece& piece);
  Status Replay(Stream& stream, const RecordingCache::Piece& piece);
  Status LaunchPlainly(Stream& stream, size_t begin, size_t end);
  Status LaunchEach(Stream& stream, size_t first, size_t end);

  std::vector<void*> pointers_;
  std::optional<RecordingCache> recordings_;
  bool records_ = true;  // Until a capture fails.
};

}  // namespace greenroom
