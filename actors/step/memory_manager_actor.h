#pragma once

#include <list>
#include <memory>
#include <vector>

#include "actors/step/step_state.h"
#include "actors/system/message.h"
#include "memory/pool/allocator.h"

namespace greenroom {

// Fronts one device's pool for all the runs of an engine.
//
// A request is granted whole or not at all. One that does not fit waits while any step that has
// memory here can still move, and is tried again after each free. Steps that hold nothing yet are
// served in the order of their coming, so small ones cannot starve a large one. When no holder can
// move, idle tensors are evicted; failing that, one waiting run fails with a memory report, and
// what it returns may let the others through.
class MemoryManagerActor final : public Actor {
 public:
  explicit MemoryManagerActor(std::shared_ptr<Allocator> allocator)
      : allocator_(std::move(allocator)) {}

  void Receive(const Message& message) override;

 private:
  struct Request {
    StepState* step;
    SegmentId segment;
    std::uint32_t claim;
  };

  void OnAllocate(Request request);
  void OnFree(StepState& step, const Segment::Claim& release);
  // Grants the request or fails its run, unless it should wait.
  bool Settle(Request request);
  // As Settle, after moving idle tensors to the swap store until the request fits.
  bool EvictFor(Request request);
  void ServeWaiting();
  bool Holds(const StepState* step) const;
  Status Report(Request request) const;
  void LogUse(const StepState& step, DeviceId device) const;

  const std::shared_ptr<Allocator> allocator_;
  std::list<Request> waiting_;
  std::vector<StepState*> holders_;  // From their first grant here to their last free.

  // Kept between requests, so that a request allocates nothing on the host.
  std::vector<SlotId> missing_;
  std::vector<Bytes> sizes_;
  std::vector<Block> blocks_;
};

}  // namespace greenroom
