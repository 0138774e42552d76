#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "base/worker_pool.h"
#include "session/eager/op_launcher.h"

namespace greenroom {

// Runs an engine's single ops in the order of their submission, on all its devices.
//
// One thread at a time serves the queue: a worker, a caller that waits, or the submitter of a quick
// op that finds it idle. It launches the jobs that wait, and retires those whose work has ended. A
// job gets its memory at its launch, so a long queue holds none. Thread-safe.
class OpQueue {
 public:
  OpQueue(std::shared_ptr<WorkerPool> workers, size_t depth)
      : workers_(std::move(workers)), depth_(depth) {}

  // Takes the job, which must have entered its op's leases and leaves them when it ends. Blocks
  // while `depth` jobs have not ended. With `here`, an idle queue launches it on this thread.
  void Submit(OpJob& job, bool here);

  // Waits for the jobs submitted so far, and returns the first error that no drain has returned.
  Status Drain() { return settled_.load(std::memory_order_acquire) ? Status() : DrainWithLock(); }
  // As Drain; afterwards no thread that served those jobs touches the queue.
  Status DrainWithLock();

  size_t size() const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Waiter {
    std::uint64_t retired;
    std::atomic<bool> done = false;
  };

  // Each of these is called, and returns, with the lock.
  void AwaitRetired(Lock& lock, std::uint64_t count);
  void PostServer();
  void Serve(Lock& lock, bool may_launch);
  void Start(Lock& lock, OpJob& job);
  void AwaitLaunched(Lock& lock);
  void RetireFirstLaunched(Lock& lock);
  void CountRetired(Status error);

  // These are called without it.
  Status Allocate(Lock& lock, OpJob& job);
  void OnEnded(OpJob& job, const Status& status);
  static Status Retire(OpJob& job);

  const std::shared_ptr<WorkerPool> workers_;
  const size_t depth_;
  std::atomic<bool> settled_ = true;  // No job is left, and no error.

  mutable std::mutex mutex_;
  std::condition_variable job_ended_;
  std::deque<OpJob> waiting_;
  std::vector<Waiter*> waiters_;
  std::uint64_t submitted_ = 0;
  std::uint64_t retired_ = 0;
  bool serving_ = false;
  bool waiter_woken_ = false;  // Since the serving thread began.
  Status error_;

  // Only the serving thread changes these, except that OnEnded marks a job under the lock.
  std::deque<OpJob> launched_;
  OpLauncher launcher_;
};

}  // namespace greenroom
