#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/function_ref.h"

namespace greenroom {

// The one thread budget that actors and kernels share.
//
// A thread that waits for something works meanwhile (WorkUntil). Jobs that a job posts stay on its
// thread, which costs no lock and no wake-up, until the thread announces a long task
// (ShareBacklog). Helpers take what is shared, spin briefly for more, then park. A helper is woken
// only while fewer than `threads` threads are at work. Thread-safe.
class WorkerPool {
 public:
  struct Job {
    void (*run)(void* target, void* context);
    void* target;
    void* context;
    // A waiting thread runs only its own owner's jobs and those with none, so that a short run is
    // not held up by a long one. Jobs with no owner must be short.
    const void* owner;
  };

  explicit WorkerPool(int threads);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  // Waits for the jobs that were posted.
  ~WorkerPool();

  int threads() const { return threads_; }

  void Post(const Job& job);

  // Offers the jobs that wait on this thread to the others. Call it before anything slow.
  void ShareBacklog();

  // Calls `start`, then runs jobs on this thread until `done` is set. Whoever sets `done` calls
  // WakeWaiters afterwards.
  void WorkUntil(const std::atomic<bool>& done, const void* owner, FunctionRef<void()> start);
  void WakeWaiters();

  // Waits for the last short jobs of something that is being destroyed, and runs those with no
  // owner itself. They count `pending` down.
  void Drain(const std::atomic<int>& pending);

  // Calls `task` with each index below `count`, here and on idle threads, and returns when all are
  // done. `task` must not throw. A nested call runs serially.
  void ParallelFor(int count, FunctionRef<void(int)> task);
  static bool InParallelFor();

 private:
  class Worker;
  struct Loop;
  // Where a ParallelFor is published. Its owner withdraws the loop, then waits for the visitors.
  struct alignas(64) LoopSlot {
    std::atomic<bool> taken = false;
    std::atomic<Loop*> loop = nullptr;
    std::atomic<int> visitors = 0;
  };

  void Help();
  void Stop();
  bool RunSharedJob(Worker& worker);
  bool JoinLoops();
  bool SpinForWork(Worker& worker, const std::atomic<bool>& done);
  void Share(const Job& job);
  void WakeHelpersLocked(size_t wanted);
  void StopWorking();

  const int threads_;
  std::array<LoopSlot, 4> slots_;
  alignas(64) std::atomic<int> working_ = 0;  // Waiters and helpers that are not parked.
  std::atomic<int> parked_waiters_ = 0;
  alignas(64) std::atomic<size_t> shared_count_ = 0;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;
  std::deque<Job> shared_;
  int parked_helpers_ = 0;
  int wake_tickets_ = 0;
  std::condition_variable helper_signal_;
  std::condition_variable waiter_signal_;
  std::vector<std::thread> helpers_;
};

}  // namespace greenroom
