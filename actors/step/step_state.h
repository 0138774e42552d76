#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "actors/run/run.h"
#include "actors/run/trace.h"
#include "actors/step/device_ports.h"
#include "actors/step/input_prefetcher.h"
#include "actors/step/spill.h"
#include "actors/system/message.h"
#include "base/worker_pool.h"
#include "program/program.h"

namespace greenroom {

class Executor;

// Counts what a step still has to do, in one word so that every change sees both halves at once.
//
// A token stands for a message in flight or an actor at work. A request that waits for memory holds
// none, so a step with frees left and no tokens is stalled: only a memory manager can move it.
class Progress {
 public:
  enum class State : std::uint8_t { kMoving, kStalled, kOver };

  void Reset(size_t frees, size_t tokens) { word_ = frees * kOneFree + tokens; }
  void AddTokens(size_t count) { word_ += count; }
  // After either, the step may end on another thread unless the caller holds a token or a free.
  State DropToken() { return StateOf(word_ -= 1); }
  State DropTokenAndFree() { return StateOf(word_ -= kOneFree + 1); }
  State state() const { return StateOf(word_); }

 private:
  static constexpr std::uint64_t kOneFree = std::uint64_t{1} << 32;

  static State StateOf(std::uint64_t word) {
    if (word % kOneFree != 0) return State::kMoving;
    return word == 0 ? State::kOver : State::kStalled;
  }

  std::atomic<std::uint64_t> word_ = 0;
};

// One set of a program's actors, and the state of the step that they are running. It serves one run
// at a time. No lock guards it: each part belongs to one actor, or is handed on with a message.
struct StepState {
  const Program& program;
  Executor& executor;
  WorkerPool& workers;
  Trace* const trace;

  ActorRef data_source;
  ActorRef output;
  ActorRef loop_count;
  IdVector<SegmentId, ActorRef> segments;
  IdVector<DeviceId, ActorRef> memory_managers;
  IdVector<StreamId, std::unique_ptr<Stream>> streams;

  std::shared_ptr<Run> run;
  Progress progress;
  IdVector<SlotId, Block>
      blocks;  // Where each slot is. Only `data` is set unless it is the pool's.
  IdVector<SegmentId, std::shared_ptr<Event>> events;  // On streams that are not synchronous.

  // On an accelerator. The side stream prefetches, and meets the host's streams.
  std::unique_ptr<Stream> side_stream;
  InputPrefetcher prefetcher{program};
  DevicePorts ports;
  bool inputs_on_device = false;
  std::shared_ptr<Event> ready;
  std::atomic<size_t> segments_queued = 0;

  std::atomic<bool> agreed = false;  // Whether the other ranks count on this step.
  // A collective was given up, and its library may still write to the step's scratch memory.
  std::atomic<bool> scratch_forfeited = false;

  std::unique_ptr<Spill> spill;
  // Each entry belongs to the memory manager of its device.
  IdVector<SlotId, std::uint32_t> releases_seen;
  IdVector<DeviceId, std::uint32_t> frees_left;

  const Sizes& sizes() const { return run->sizes != nullptr ? *run->sizes : program.planned; }
  void Send(const ActorRef& to, Message::Kind kind) { to.Send({kind, this}, run->owner); }
  void RouseMemoryManagers() const {
    for (const ActorRef& manager : memory_managers) manager.Send({});
  }
  std::byte* Resolve(Address address) const { return blocks[address.slot].data + address.offset; }
};

}  // namespace greenroom
