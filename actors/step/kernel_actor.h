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
  Status LaunchEach(Stream& stream);
  const Recording* Recorded(Stream& stream);

  std::vector<void*> pointers_;
  std::optional<RecordingCache> recordings_;
};

}  // namespace greenroom
