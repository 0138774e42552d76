// Included by actor_system.cc alone, so that CAF's headers are compiled once.
#pragma once

#include <atomic>
#include <caf/actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/group.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduled_actor.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

#include "base/worker_pool.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace greenroom {

// CAF's library is not instrumented, so ThreadSanitizer has to be told what a mailbox and an
// actor's reference count order.
#ifdef __SANITIZE_THREAD__
inline void BeforeHandOff(caf::resumable* actor) { __tsan_release(actor); }
inline void AfterHandOff(caf::resumable* actor) { __tsan_acquire(actor); }
#else
inline void BeforeHandOff(caf::resumable* /*actor*/) {}
inline void AfterHandOff(caf::resumable* /*actor*/) {}
#endif

// Runs CAF's actors as jobs of a WorkerPool. CAF's own coordinators either poll while idle or put a
// thread switch into every message; with this one the waiting caller runs the whole of a small
// step.
class Coordinator final : public caf::scheduler::abstract_coordinator {
 public:
  // What a sender passes to CAF, which calls it if the message makes the receiver ready.
  class Scheduling final : public caf::execution_unit {
   public:
    Scheduling(Coordinator& coordinator, std::atomic<int>* turns, const void* owner)
        : caf::execution_unit(&coordinator.system()),
          workers_(coordinator.workers_),
          turns_(turns != nullptr ? *turns : coordinator.other_turns_),
          owner_(owner) {}

    void exec_later(caf::resumable* actor) override {
      ++turns_;
      workers_.Post({RunTurn, actor, &turns_, owner_});
    }

   private:
    WorkerPool& workers_;
    std::atomic<int>& turns_;
    const void* owner_;
  };

  Coordinator(caf::actor_system& system, WorkerPool& workers)
      : caf::scheduler::abstract_coordinator(system), workers_(workers) {}

  // The base class would start a thread that prints for actors.
  void start() override {}
  void stop() override { workers_.Drain(other_turns_); }

  // Only CAF's own actors come this way, to be told to exit, which is not worth waking a thread.
  void enqueue(caf::resumable* actor) override {
    ++other_turns_;
    RunTurn(actor, &other_turns_);
  }
  caf::actor_clock& clock() noexcept override { return clock_; }

 private:
  // Our actors set no timeouts; a run's deadline is an alarm of the engine's Timer.
  class NoClock final : public caf::actor_clock {
   public:
    using Actor = caf::abstract_actor;
    // CAF asks for the time on every turn, to pace streams, which we do not use.
    time_point now() const noexcept override { return {}; }
    void set_ordinary_timeout(time_point, Actor*, caf::atom_value, uint64_t) override {}
    void set_multi_timeout(time_point, Actor*, caf::atom_value, uint64_t) override {}
    void set_request_timeout(time_point, Actor*, caf::message_id) override {}
    void cancel_ordinary_timeout(Actor*, caf::atom_value) override {}
    void cancel_request_timeout(Actor*, caf::message_id) override {}
    void cancel_timeouts(Actor*) override {}
    void schedule_message(time_point, caf::strong_actor_ptr, caf::mailbox_element_ptr) override {}
    void schedule_message(time_point, caf::group, caf::strong_actor_ptr, caf::message) override {}
    void cancel_all() override {}
  };

  // A turn lasts until the mailbox is empty. It cannot go on for ever, because every sender needs
  // an answer, and so another turn, before it sends more.
  static void RunTurn(void* target, void* turns) {
    auto* const actor = static_cast<caf::resumable*>(target);
    AfterHandOff(actor);
    caf::actor_control_block* const block = static_cast<caf::scheduled_actor*>(actor)->ctrl();
    caf::actor_system& system = *block->home_system;
    while (actor->resume(system.dummy_execution_unit(), kMessagesPerResume) ==
           caf::resumable::resume_later) {
    }
    // Through the block, so that no instrumented code reads the actor after the annotation.
    BeforeHandOff(actor);
    caf::intrusive_ptr_release(block);
    --*static_cast<std::atomic<int>*>(turns);
  }

  static constexpr size_t kMessagesPerResume = 1024;

  WorkerPool& workers_;
  std::atomic<int> other_turns_ = 0;  // Those of the memory managers and of CAF's own actors.
  NoClock clock_;
};

}  // namespace greenroom
