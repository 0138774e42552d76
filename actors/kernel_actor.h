#pragma once

#include <vector>

#include "actors/memory_aware_actor.h"

namespace greenroom {

// Launches a segment's kernels in a tight loop, over the addresses that the planner fixed.
class KernelActor final : public MemoryAwareActor {
 public:
  KernelActor(Step& step, SegmentId id);

 private:
  Status LaunchOn(Stream& stream) override;

  std::vector<void*> pointers_;
};

}  // namespace greenroom
