#pragma once

#include <vector>

#include "actors/step/step_state.h"
#include "actors/system/message.h"

namespace greenroom {

// The actor of one segment. When all its arrows have arrived it asks for memory, launches on the
// answer, frees once the device is done, and passes arrows on.
//
// A failed run takes the same path without the request and the launch, so every byte returns and
// the step ends as any other.
class MemoryAwareActor : public Actor {
 public:
  MemoryAwareActor(StepState& step, SegmentId id);

  void Receive(const Message& message) final;

 protected:
  // Queues the segment's work, with all its memory in place. An error names its node.
  virtual Status LaunchOn(Stream& stream) = 0;

  StepState& step() const { return step_; }
  const Segment& segment() const { return segment_; }

 private:
  void OnArrow();
  void SendMemoryAllocReq();
  void OnMemoryAllocFinish();
  Status Launch(Stream& stream);
  void AwaitDevice(Stream& stream);
  void SendMemoryFreeReq();
  void SendArrows(const std::vector<SegmentId>& targets);
  void FinishAtOnce();
  void Finish(const std::vector<SegmentId>& targets);
  void Log(Trace::Kind kind) const;
  // A caller that will not look at the run again must hear of a bad index first.
  bool DelaysQueuing() const { return segment_.checks && step_.run->options.interop.joins_stream; }

  StepState& step_;
  const SegmentId id_;
  const Segment& segment_;
  // Successors on the same device can be ordered by an event, so they need not wait for completion.
  std::vector<SegmentId> early_;
  std::vector<SegmentId> late_;
  bool signals_ = false;       // An early one is on another stream, so it takes an event.
  bool opens_stream_ = false;  // It is the first on a stream of the first device.
  size_t arrows_ = 0;
  std::uint32_t granted_ = 0;
};

}  // namespace greenroom
