#include "actors/system/actor_system.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>

#include "actors/system/coordinator.h"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(greenroom::Message)  // It never leaves the process.

namespace greenroom {
namespace {

// CAF leaves a counted reference to its logger with each thread that makes a system or an actor.
// The system's destructor would wait for ever for another thread's, and at exit would find its own
// thread's destroyed already.
struct LoggerReset {
  ~LoggerReset() { caf::logger::set_current_actor_system(nullptr); }
};

class CafActor final : public caf::event_based_actor {
 public:
  CafActor(caf::actor_config& config, std::unique_ptr<Actor>* actor)
      : caf::event_based_actor(config), actor_(std::move(*actor)) {}

  // Whoever drops the last reference destroys it, after all that the other holders did.
  ~CafActor() override { AfterHandOff(this); }

  caf::behavior make_behavior() override {
    return {[this](const Message& message) { actor_->Receive(message); }};
  }

  // Skips CAF's search for a response handler, a system message and a matching case, which takes as
  // long as the rest of a message's journey.
  caf::invoke_message_result consume(caf::mailbox_element& element) override {
    AfterHandOff(this);
    if (typeid(element) != typeid(caf::mailbox_element_vals<Message>)) {
      return caf::event_based_actor::consume(element);
    }
    actor_->Receive(element.content().get_as<Message>(0));
    BeforeHandOff(this);
    return caf::invoke_message_result::consumed;
  }

 private:
  const std::unique_ptr<Actor> actor_;
};

class CafMailbox final : public ActorRef::Mailbox {
 public:
  CafMailbox(caf::actor handle, Coordinator& coordinator, std::atomic<int>* turns)
      : handle_(std::move(handle)), coordinator_(coordinator), turns_(turns) {}

  ~CafMailbox() override { BeforeHandOff(Receiver()); }

  void Post(const Message& message, const void* owner) override {
    CafActor* const actor = Receiver();
    Coordinator::Scheduling scheduling(coordinator_, turns_, owner);
    auto element = caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, message);
    BeforeHandOff(actor);
    actor->enqueue(std::move(element), &scheduling);
  }

 private:
  CafActor* Receiver() const {
    return static_cast<CafActor*>(caf::actor_cast<caf::abstract_actor*>(handle_));
  }

  const caf::actor handle_;
  Coordinator& coordinator_;
  std::atomic<int>* const turns_;
};

}  // namespace

struct ActorSystem::State {
  explicit State(WorkerPool& workers) : system(Configure(workers)) {}

  caf::actor_system_config& Configure(WorkerPool& workers) {
    config.module_factories.emplace_back([&workers](caf::actor_system& owner) {
      return new Coordinator(owner, workers);  // CAF owns its modules.
    });
    return config;
  }

  caf::actor_system_config config;
  caf::actor_system system;
};

ActorSystem::ActorSystem(WorkerPool& workers) {
  const LoggerReset reset;
  state_ = std::make_unique<State>(workers);
}

ActorSystem::~ActorSystem() = default;

ActorRef ActorSystem::Spawn(std::unique_ptr<Actor> actor, std::atomic<int>* turns) {
  const LoggerReset reset;
  caf::actor handle = state_->system.spawn<CafActor, caf::hidden + caf::lazy_init>(&actor);
  auto& coordinator = static_cast<Coordinator&>(state_->system.scheduler());
  return ActorRef(std::make_shared<CafMailbox>(std::move(handle), coordinator, turns));
}

}  // namespace greenroom
