#include "actors/step/memory_manager_actor.h"

#include <algorithm>

#include "base/errors.h"
#include "device/collective/host_exchange.h"

namespace greenroom {
namespace {

void Answer(StepState& step, SegmentId segment) {
  step.Send(step.segments[segment], Message::Kind::kAllocated);
}

}  // namespace

void MemoryManagerActor::Receive(const Message& message) {
  if (message.kind == Message::Kind::kAllocate)
    OnAllocate({message.step, message.segment, message.claim});
  if (message.kind == Message::Kind::kFree) {
    OnFree(*message.step, message.step->program.segments[message.segment].releases[message.claim]);
  }
  if (!waiting_.empty()) ServeWaiting();
}

void MemoryManagerActor::OnAllocate(Request request) {
  StepState& step = *request.step;
  if (step.run->failed() || ((waiting_.empty() || Holds(&step)) && Settle(request)))
    return Answer(step, request.segment);
  waiting_.push_back(request);
  // The step may hold memory on another device, whose manager is counting on it.
  if (step.progress.DropToken() == Progress::State::kStalled && step.memory_managers.size() > 1) {
    step.RouseMemoryManagers();
  }
}

bool MemoryManagerActor::Settle(Request request) {
  StepState& step = *request.step;
  const Segment& segment = step.program.segments[request.segment];
  const Segment::Claim& claim = segment.requests[request.claim];
  missing_.clear();
  sizes_.clear();
  for (const SlotId slot : claim.slots) {
    if (step.blocks[slot].data != nullptr) continue;
    missing_.push_back(slot);
    sizes_.push_back(step.sizes().slots[slot]);
  }
  const auto pin = [&] {
    if (step.spill == nullptr || claim.device.index() != 0) return;
    step.run->Fail(CatchExceptions([&] { return step.spill->Pin(claim.slots, step.blocks); }));
  };
  if (missing_.empty()) {
    pin();
    return true;
  }
  blocks_.resize(missing_.size());
  const Status granted =
      CatchExceptions([&] { return allocator_->Allocate(sizes_, Lifetime::kTransient, blocks_); });
  if (granted.code() == StatusCode::kOutOfMemory) return false;
  if (!granted.ok()) {
    step.run->Fail(granted);  // Such as a lost device, for which no free would help.
    return true;
  }
  for (size_t i = 0; i < missing_.size(); ++i) step.blocks[missing_[i]] = blocks_[i];
  pin();
  if (!Holds(&step)) holders_.push_back(&step);
  LogUse(step, claim.device);
  return true;
}

void MemoryManagerActor::OnFree(StepState& step, const Segment::Claim& release) {
  for (const SlotId slot : release.slots) {
    const bool last = ++step.releases_seen[slot] == step.program.slots[slot].users;
    if (step.spill != nullptr && release.device.index() == 0) step.spill->Unpin(slot, last);
    if (!last) continue;
    step.releases_seen[slot] = 0;
    const Block block = std::exchange(step.blocks[slot], {});
    if (block.data == nullptr) continue;
    if (step.scratch_forfeited) {
      KeepForever(allocator_);  // Or the block would go back to the device with the pool.
    } else {
      step.run->Fail(allocator_->Free(block));
    }
  }
  if (--step.frees_left[release.device] == 0) {
    std::erase(holders_, &step);
    // Nobody will want these outputs, and a waiting request may need their room.
    for (size_t i = 0; step.run->failed() && i < step.program.outputs.size(); ++i) {
      const SlotId slot = step.program.outputs[i].address.slot;
      if (step.program.slots[slot].device != release.device || step.blocks[slot].serial == 0)
        continue;
      step.run->Fail(allocator_->Free(std::exchange(step.blocks[slot], {})));
    }
  }
  LogUse(step, release.device);

  // Once the token is dropped, another manager may end a stalled step.
  const auto others =
      step.memory_managers.size() > 1 ? step.memory_managers : decltype(step.memory_managers)();
  const Progress::State state = step.progress.DropTokenAndFree();
  if (state == Progress::State::kOver) step.Send(step.output, Message::Kind::kCollect);
  if (state == Progress::State::kStalled) {
    for (const ActorRef& manager : others) manager.Send({});
  }
}

void MemoryManagerActor::ServeWaiting() {
  const auto resume = [&](std::list<Request>::iterator entry) {
    const Request request = *entry;
    waiting_.erase(entry);
    request.step->progress.AddTokens(1);
    Answer(*request.step, request.segment);
  };
  bool blocked = false;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto entry = next++;
    if (entry->step->run->failed() || ((!blocked || Holds(entry->step)) && Settle(*entry))) {
      resume(entry);
    } else {
      blocked = true;
    }
  }

  const auto moving = [](const StepState* step) {
    return step->progress.state() == Progress::State::kMoving;
  };
  while (!waiting_.empty() && std::ranges::none_of(holders_, moving)) {
    // No free is coming, so nobody gains if a request that can be met keeps its place in the line.
    auto served = std::ranges::find_if(waiting_, [&](Request request) { return Settle(request); });
    if (served == waiting_.end())
      served = std::ranges::find_if(waiting_, [&](Request request) { return EvictFor(request); });
    if (served != waiting_.end()) {
      resume(served);
      continue;
    }
    // The latest request of a step that has memory to give back; otherwise the oldest of all.
    auto victim = waiting_.begin();
    for (auto entry = waiting_.begin(); entry != waiting_.end(); ++entry) {
      if (Holds(entry->step)) victim = entry;
    }
    if (!victim->step->run->failed()) victim->step->run->Fail(Report(*victim));
    resume(victim);
  }
}

// The newest holders give way first, so that the oldest runs finish.
bool MemoryManagerActor::EvictFor(Request request) {
  const Segment::Claim& claim =
      request.step->program.segments[request.segment].requests[request.claim];
  for (size_t i = holders_.size(); i-- > 0;) {
    StepState& holder = *holders_[i];
    if (holder.spill == nullptr || holder.program.devices.front()->allocator() != allocator_)
      continue;
    const auto wanted =
        &holder == request.step ? std::span(claim.slots) : std::span<const SlotId>();
    while (!holder.run->failed()) {
      const Result<bool> evicted =
          CatchExceptions([&] { return holder.spill->EvictOne(wanted, holder.blocks); });
      if (evicted.ok() && !*evicted) break;
      request.step->run->Fail(evicted.status().In("making room"));
      if (!evicted.ok() || Settle(request)) return true;
    }
  }
  return false;
}

bool MemoryManagerActor::Holds(const StepState* step) const {
  return std::ranges::count(holders_, step) > 0;
}

Status MemoryManagerActor::Report(Request request) const {
  const StepState& step = *request.step;
  const Program& program = step.program;
  const Segment& segment = program.segments[request.segment];
  const Segment::Claim& claim = segment.requests[request.claim];
  Bytes needed;
  for (const SlotId slot : claim.slots) {
    if (step.blocks[slot].data == nullptr) needed += step.sizes().slots[slot];
  }

  const MemoryStats stats = allocator_->stats();
  std::vector<std::pair<Bytes, std::string>> holders = {
      {stats.persistent, "weights and variables"}};
  Bytes elsewhere = stats.in_use - stats.persistent;
  for (const SlotId slot : program.slots.ids()) {
    if (program.slots[slot].device != claim.device || step.blocks[slot].serial == 0) continue;
    holders.emplace_back(step.blocks[slot].size, Quoted(program.slots[slot].name));
    elsewhere -= step.blocks[slot].size;
  }
  holders.emplace_back(elsewhere, "other runs and outputs that the caller still holds");

  const std::string device = program.devices[claim.device]->name().ToString();
  const Bytes free = stats.limit - stats.in_use;
  std::string room = Format("the allocator under the pool on {} has no more to give", device);
  if (stats.reserved + allocator_->Footprint(needed) > stats.limit) {
    room = Format("the {} budget on {} has {} free (largest cached hole {})",
                  stats.limit.ToString(), device, free.ToString(), stats.largest_hole.ToString());
  }
  return OutOfMemory("{} needs {}, and {}. Largest holders: {}.", program.Describe(segment),
                     needed.ToString(), room, ListLargest(std::move(holders)));
}

void MemoryManagerActor::LogUse(const StepState& step, DeviceId device) const {
  if (step.trace != nullptr)
    step.trace->Mark(Trace::Kind::kMemory, device.index(), allocator_->stats().in_use);
}

}  // namespace greenroom
