// How actors address each other. Nothing here needs CAF's headers, which are slow to compile; they
// are confined to actor_system.cc.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "program/program.h"

namespace greenroom {

struct StepState;

struct Message {
  enum class Kind : std::uint8_t {
    kStart,      // To the DataSourceActor: begin a step.
    kArrow,      // To a segment's actor: a predecessor is done.
    kAllocate,   // To a MemoryManagerActor.
    kAllocated,  // Its answer, also when the run has failed.
    kCompleted,  // From a stream, to the actor that queued work on it.
    kFree,       // To a MemoryManagerActor.
    kCollect,    // To the OutputActor: every segment has run and freed.
    kStepDone,   // To the LoopCountActor.
    kLookAgain,  // To an actor that may be waiting: something has changed. It names no step.
  };

  Kind kind = Kind::kLookAgain;
  StepState* step = nullptr;
  SegmentId segment;
  std::uint32_t claim = 0;  // For kAllocate and kFree: which of the segment's requests or releases.
};

// What one actor does. Its messages arrive one at a time, on any thread.
class Actor {
 public:
  virtual ~Actor() = default;
  virtual void Receive(const Message& message) = 0;
};

// A counted reference to a spawned actor. Thread-safe.
class ActorRef {
 public:
  class Mailbox {
   public:
    virtual ~Mailbox() = default;
    virtual void Post(const Message& message, const void* owner) = 0;
  };

  ActorRef() = default;
  explicit ActorRef(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  // `owner` is the run whose waiting caller should do the work; null if it is short and anyone may.
  void Send(const Message& message, const void* owner = nullptr) const {
    mailbox_->Post(message, owner);
  }

 private:
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace greenroom
