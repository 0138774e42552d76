// The actors that run a model's blocks.
//
// They form a tree that follows the nesting of the model, and grows as a run first reaches each
// part. One of them is at work at a time: a parent calls a child with a message, and the child
// answers with one. While a stage's program runs they all wait, and hold no thread. A run that
// fails unwinds by the same answers.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "actors/flow/flow_value.h"
#include "actors/flow/host_tensors.h"
#include "actors/flow/stage_programs.h"
#include "actors/run/run.h"
#include "actors/system/runtime.h"

namespace greenroom {

class Communicator;
class FlowActor;

// One tree of actors, and the run that it is serving.
class Flow {
 public:
  // `turns` is as for ActorSystem::Spawn.
  Flow(ActorRuntime& runtime, StagePrograms& programs, const HostTensors& host,
       std::atomic<int>& turns)
      : runtime(runtime), programs(programs), host(host), turns_(turns) {}

  // The actor lives as long as the flow.
  template <class Kind, class... Arguments>
  Kind* Spawn(Arguments&&... arguments) {
    auto actor = std::make_unique<Kind>(*this, std::forward<Arguments>(arguments)...);
    Kind* const spawned = actor.get();
    spawned->self_ = &actors_.emplace_back(runtime.system().Spawn(std::move(actor), &turns_));
    return spawned;
  }

  // Names the run of a stage's program that is under way, or none. AbortPart, from any thread,
  // passes the failure of `run` on to it.
  void SetPart(std::shared_ptr<Run> part);
  void AbortPart();

  ActorRuntime& runtime;
  StagePrograms& programs;
  const HostTensors& host;
  std::shared_ptr<Run> run;
  // Set from a stage's collectives until the end of the step, on which the other ranks then count.
  std::shared_ptr<Communicator> ranks_met;

 private:
  std::atomic<int>& turns_;
  std::deque<ActorRef> actors_;
  std::mutex mutex_;
  std::shared_ptr<Run> part_;
};

class FlowActor : public Actor {
 public:
  explicit FlowActor(Flow& flow) : flow_(flow) {}

  void Receive(const Message& message) override;
  void Send(Message::Kind kind) const { self_->Send({kind}, flow_.run->owner); }

  // What it is called with, and then its answer, which is empty if the run has failed.
  FlowValues values;

 protected:
  // Each ends by calling a child, submitting a program, or answering; or else it returns an error.
  // OnReturn is not called once the run has failed.
  virtual Status OnCall() = 0;
  virtual Status OnReturn() = 0;
  // Lets go of everything that belongs to the call.
  virtual void Clear() = 0;
  // Where it is, for errors; or empty.
  virtual std::string Describe() const = 0;

  void Call(FlowActor& child, FlowValues arguments);
  virtual Status Answer(FlowValues results);

  Flow& flow() const { return flow_; }
  const ActorRef& self() const { return *self_; }

 private:
  friend class Flow;

  Flow& flow_;
  const ActorRef* self_ = nullptr;
  const FlowActor* parent_ = nullptr;
};

}  // namespace greenroom
