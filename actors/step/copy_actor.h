#pragma once

#include <optional>

#include "actors/step/memory_aware_actor.h"

namespace greenroom {

// Moves one tensor between the host and a device, or swaps it, on one of the device's copy streams.
// An input that is on the device already, or an output that the caller wants there, is copied
// within the device.
class CopyActor final : public MemoryAwareActor {
 public:
  CopyActor(StepState& step, SegmentId id, Transfer transfer);

 private:
  Status LaunchOn(Stream& stream) override;

  const Transfer transfer_;
  const SegmentId id_;
  std::optional<size_t> output_;  // Which of the program's outputs it writes.
};

}  // namespace greenroom
