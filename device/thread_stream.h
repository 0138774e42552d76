#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "device/stream.h"

namespace greenroom {

// A stream whose work runs on a host thread of its own, for work that mostly waits.
//
// An error passes through events to the streams that wait for them, so that nobody takes for good
// what was read back after a write that failed.
class ThreadStream : public Stream {
 public:
  ThreadStream();
  ThreadStream(const ThreadStream&) = delete;
  ThreadStream& operator=(const ThreadStream&) = delete;
  ~ThreadStream() override { Queue(nullptr); }

  // `work` is skipped if earlier work has failed since the last call of WhenComplete.
  void Post(std::function<Status()> work);

  bool synchronous() const final { return false; }
  Status Copy(void* to, const void* from, Bytes size, CopyDirection direction) override;
  Result<std::shared_ptr<Event>> Record() final;
  Status Wait(const std::shared_ptr<Event>& event) final;
  void WhenComplete(std::function<void(Status)> done) final;

 private:
  void Queue(std::function<Status()> work);
  void Serve();

  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<std::function<Status()>> queue_;
  Status error_;  // The thread's.
  std::jthread thread_{[this] { Serve(); }};
};

}  // namespace greenroom
