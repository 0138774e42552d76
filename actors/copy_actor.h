#pragma once

#include "actors/memory_aware_actor.h"

namespace greenroom {

// Moves one tensor between the host and a device, on the device's stream.
class CopyActor final : public MemoryAwareActor {
 public:
  CopyActor(Step& step, SegmentId id, Transfer transfer)
      : MemoryAwareActor(step, id), transfer_(transfer) {}

 private:
  Status LaunchOn(Stream& stream) override {
    const Step& state = step();
    const size_t index = segment().begin;
    const Address* const addresses =
        &state.program.addresses[state.program.launches[index].first_address];
    const Trace::Clock::time_point begin = Trace::Clock::now();
    const Status status = stream.Copy(state.Resolve(addresses[1]), state.Resolve(addresses[0]),
                                      transfer_.size, transfer_.direction);
    if (state.trace != nullptr) state.trace->Span(Trace::Kind::kLaunch, index, begin);
    return status.ok() ? status : status.In(state.program.launch_infos[index].Describe());
  }

  const Transfer transfer_;
};

}  // namespace greenroom
