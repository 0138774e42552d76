#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "actors/system/actor_system.h"
#include "base/timer.h"
#include "base/worker_pool.h"
#include "memory/pool/allocator.h"

namespace greenroom {

// What all the executors of an engine share. Thread-safe. It must outlive them.
class ActorRuntime {
 public:
  explicit ActorRuntime(std::shared_ptr<WorkerPool> workers)
      : workers_(std::move(workers)), system_(*workers_) {}

  const std::shared_ptr<WorkerPool>& workers() const { return workers_; }
  ActorSystem& system() { return system_; }
  Timer& timer() { return timer_; }

  // The one MemoryManagerActor of `allocator`, which lives while an executor uses it.
  std::shared_ptr<const ActorRef> MemoryManagerFor(const std::shared_ptr<Allocator>& allocator);

 private:
  const std::shared_ptr<WorkerPool> workers_;
  ActorSystem system_;
  Timer timer_;
  std::mutex mutex_;
  std::map<const Allocator*, std::weak_ptr<const ActorRef>> managers_;
};

}  // namespace greenroom
