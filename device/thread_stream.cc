#include "device/thread_stream.h"

#include <chrono>
#include <future>
#include <utility>

#include "base/cpus.h"
#include "base/errors.h"

namespace greenroom {
namespace {

class ThreadEvent final : public Event {
 public:
  explicit ThreadEvent(std::shared_future<Status> outcome) : outcome_(std::move(outcome)) {}
  bool IsComplete() const override {
    return outcome_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  Status Wait() const override { return outcome_.get(); }

 private:
  std::shared_future<Status> outcome_;
};

}  // namespace

ThreadStream::ThreadStream() { AllowOnAvailableCpus(thread_.native_handle()); }

void ThreadStream::Post(std::function<Status()> work) {
  Queue([this, work = std::move(work)] { return error_.ok() ? work() : Status(); });
}

Status ThreadStream::Copy(void* /*to*/, const void* /*from*/, Bytes /*size*/,
                          CopyDirection /*direction*/) {
  return Unsupported("the stream makes no copies");
}

Result<std::shared_ptr<Event>> ThreadStream::Record() {
  const auto outcome = std::make_shared<std::promise<Status>>();
  auto event = std::make_shared<ThreadEvent>(outcome->get_future());
  Queue([this, outcome] {
    outcome->set_value(error_);
    return Status();
  });
  return event;
}

Status ThreadStream::Wait(const std::shared_ptr<Event>& event) {
  Queue([event] { return event->Wait(); });
  return {};
}

void ThreadStream::WhenComplete(std::function<void(Status)> done) {
  Queue([this, done = std::move(done)] {
    done(std::exchange(error_, {}));
    return Status();
  });
}

void ThreadStream::Queue(std::function<Status()> work) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(work));
  queued_.notify_one();
}

void ThreadStream::Serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [&] { return !queue_.empty(); });
    const std::function<Status()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (!work) return;
    error_.Update(CatchExceptions(work));
  }
}

}  // namespace greenroom
