#pragma once

#include <memory>
#include <optional>

#include "actors/step/memory_aware_actor.h"
#include "device/collective/collective_kernel.h"
#include "device/collective/host_exchange.h"

namespace greenroom {

// Exchanges one bucket with the other ranks. All of a program's collectives go through one stream,
// in the order of their segments, and its thread waits for each while the kernels go on. The first
// of a step makes sure that all ranks are about to do the same.
class CollectiveActor final : public MemoryAwareActor {
 public:
  CollectiveActor(StepState& step, SegmentId id);

  // The stream for `segment` and the program's other collectives.
  static Result<std::unique_ptr<Stream>> MakeStream(const Program& program, const Segment& segment);

 private:
  Status LaunchOn(Stream& stream) override;
  // On the stream's thread.
  Status Exchange(Stream* device_stream);

  const CollectiveKernel& kernel_;
  std::optional<Intent> intent_;  // The first one's.
};

}  // namespace greenroom
