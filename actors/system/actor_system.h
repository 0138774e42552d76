#pragma once

#include <atomic>
#include <memory>

#include "actors/system/message.h"
#include "base/worker_pool.h"

namespace greenroom {

// CAF's actor system, with a coordinator that runs actors on the engine's WorkerPool. It starts no
// thread of its own. Thread-safe. `workers` must outlive it, and it must outlive its actors.
class ActorSystem {
 public:
  explicit ActorSystem(WorkerPool& workers);
  ActorSystem(const ActorSystem&) = delete;
  ActorSystem& operator=(const ActorSystem&) = delete;
  ~ActorSystem();

  // Spawns a CAF actor that lives while it is referenced or has mail. `turns` counts its turns that
  // are scheduled or running, for an owner that must see it idle before destroying what it uses.
  ActorRef Spawn(std::unique_ptr<Actor> actor, std::atomic<int>* turns = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace greenroom
