#include "actors/system/runtime.h"

#include "actors/step/memory_manager_actor.h"

namespace greenroom {

std::shared_ptr<const ActorRef> ActorRuntime::MemoryManagerFor(
    const std::shared_ptr<Allocator>& allocator) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(managers_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const ActorRef> manager = managers_[allocator.get()].lock();
  if (manager == nullptr) {
    manager =
        std::make_shared<ActorRef>(system_.Spawn(std::make_unique<MemoryManagerActor>(allocator)));
    managers_[allocator.get()] = manager;
  }
  return manager;
}

}  // namespace greenroom
