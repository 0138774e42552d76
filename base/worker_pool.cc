#include "base/worker_pool.h"

#include <immintrin.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/cpus.h"
#include "base/float_mode.h"

namespace greenroom {
namespace {

// Longer than the serial stretches between two parallel kernels of a typical model.
constexpr std::chrono::microseconds kSpinTime(500);

thread_local bool in_parallel_for = false;

// Yields now and then, for when there are more threads than cores.
void Relax(unsigned round) {
  if (round % 256 == 255) {
    std::this_thread::yield();
  } else {
    _mm_pause();
  }
}

}  // namespace

// A thread's stay in the pool, with the jobs that only this thread sees.
class WorkerPool::Worker {
 public:
  Worker(WorkerPool& pool, bool helper, const void* owner)
      : pool_(pool), helper_(helper), owner_(owner), outer_(std::exchange(current, this)) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { current = outer_; }

  static Worker* In(const WorkerPool& pool) {
    return current != nullptr && &current->pool_ == &pool ? current : nullptr;
  }
  Worker* outer() const { return outer_; }

  bool Accepts(const Job& job) const {
    return helper_ || job.owner == nullptr || job.owner == owner_;
  }

  bool Keep(const Job& job) {
    if (end_ - begin_ == kCapacity || !Accepts(job)) return false;
    jobs_[end_++ % kCapacity] = job;
    return true;
  }

  bool RunNext() {
    if (begin_ == end_) return false;
    const Job job = jobs_[begin_++ % kCapacity];
    job.run(job.target, job.context);
    return true;
  }

  void ShareAll() {
    while (begin_ != end_) pool_.Share(jobs_[begin_++ % kCapacity]);
  }

 private:
  static constexpr size_t kCapacity = 64;
  static inline thread_local Worker* current = nullptr;

  const DefaultFloatMode float_mode_;
  WorkerPool& pool_;
  const bool helper_;
  const void* const owner_;
  Worker* const outer_;
  Job jobs_[kCapacity];
  size_t begin_ = 0;
  size_t end_ = 0;
};

struct WorkerPool::Loop {
  FunctionRef<void(int)> task;
  int count;
  std::atomic<int> next;

  bool RunTasks() {
    bool ran = false;
    while (next.load(std::memory_order_relaxed) < count) {
      const int index = next.fetch_add(1, std::memory_order_relaxed);
      if (index >= count) break;
      task(index);
      ran = true;
    }
    return ran;
  }
};

WorkerPool::WorkerPool(int threads) : threads_(threads), parked_helpers_(threads) {
  // As many helpers as the budget, because an asynchronous run has no waiting thread.
  try {
    for (int i = 0; i < threads; ++i)
      AllowOnAvailableCpus(helpers_.emplace_back([this] { Help(); }).native_handle());
  } catch (...) {
    Stop();
    throw;
  }
}

WorkerPool::~WorkerPool() { Stop(); }

void WorkerPool::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  helper_signal_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
  Worker worker(*this, /*helper=*/true, nullptr);
  while (worker.RunNext() || RunSharedJob(worker)) {
  }
}

void WorkerPool::Post(const Job& job) {
  Worker* const worker = Worker::In(*this);
  if (worker == nullptr || !worker->Keep(job)) Share(job);
}

void WorkerPool::ShareBacklog() {
  if (Worker* const worker = Worker::In(*this)) worker->ShareAll();
}

void WorkerPool::Share(const Job& job) {
  const std::scoped_lock lock(mutex_);
  shared_.push_back(job);
  shared_count_ = shared_.size();
  if (parked_waiters_ > 0) waiter_signal_.notify_all();
  WakeHelpersLocked(1);
}

// The waker counts the helper as working, so the helper's turn cannot be taken from it.
void WorkerPool::WakeHelpersLocked(size_t wanted) {
  for (; wanted > 0 && parked_helpers_ > 0 && working_ < threads_; --wanted) {
    ++working_;
    --parked_helpers_;
    ++wake_tickets_;
    helper_signal_.notify_one();
  }
}

// Share stores shared_count_ and then reads working_; this does the reverse. One of the two sees
// the other, so a shared job is never left with nobody awake.
void WorkerPool::StopWorking() {
  --working_;
  if (shared_count_ == 0) return;
  const std::scoped_lock lock(mutex_);
  WakeHelpersLocked(shared_.size());
}

bool WorkerPool::RunSharedJob(Worker& worker) {
  if (shared_count_.load(std::memory_order_relaxed) == 0) return false;
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find_if(shared_, [&](auto& job) { return worker.Accepts(job); });
  if (found == shared_.end()) return false;
  const Job job = *found;
  shared_.erase(found);
  shared_count_ = shared_.size();
  lock.unlock();
  job.run(job.target, job.context);
  return true;
}

bool WorkerPool::JoinLoops() {
  bool ran = false;
  for (LoopSlot& slot : slots_) {
    if (slot.loop.load(std::memory_order_relaxed) == nullptr) continue;
    ++slot.visitors;
    if (Loop* const loop = slot.loop) {
      in_parallel_for = true;
      ran |= loop->RunTasks();
      in_parallel_for = false;
    }
    --slot.visitors;
  }
  return ran;
}

// Returns false when it is time to park.
bool WorkerPool::SpinForWork(Worker& worker, const std::atomic<bool>& done) {
  std::chrono::steady_clock::time_point give_up;
  for (unsigned round = 0; !done.load(std::memory_order_relaxed); ++round) {
    if (RunSharedJob(worker) || JoinLoops()) return true;
    if (round % 64 == 0) {
      const auto now = std::chrono::steady_clock::now();
      if (round == 0) give_up = now + kSpinTime;
      if (now > give_up) break;
    }
    Relax(round);
  }
  return false;
}

void WorkerPool::Help() {
  pthread_setname_np(pthread_self(), "greenroom");
  Worker worker(*this, /*helper=*/true, nullptr);
  std::unique_lock lock(mutex_);
  while (true) {
    helper_signal_.wait(lock, [&] { return wake_tickets_ > 0 || stopping_; });
    if (stopping_) return;
    --wake_tickets_;
    do {
      lock.unlock();
      // Shared jobs get a turn now and then, or a long loop of steps would starve them.
      for (unsigned turn = 1;
           (turn % 32 == 0 && RunSharedJob(worker)) || worker.RunNext() || RunSharedJob(worker) ||
           (working_ <= threads_ && SpinForWork(worker, stopping_));
           ++turn) {
      }
      lock.lock();
    } while (!shared_.empty());
    --working_;
    ++parked_helpers_;
  }
}

void WorkerPool::WorkUntil(const std::atomic<bool>& done, const void* owner,
                           FunctionRef<void()> start) {
  Worker worker(*this, /*helper=*/false, owner);
  if (worker.outer() != nullptr) worker.outer()->ShareAll();
  ++working_;
  start();
  while (worker.RunNext() || !done.load(std::memory_order_acquire)) {
    if (worker.RunNext() || SpinForWork(worker, done) || done) continue;
    std::unique_lock lock(mutex_);
    ++parked_waiters_;
    --working_;
    WakeHelpersLocked(shared_.size());
    waiter_signal_.wait(lock, [&] {
      return done || std::ranges::any_of(shared_, [&](auto& job) { return worker.Accepts(job); });
    });
    ++working_;
    --parked_waiters_;
  }
  StopWorking();
}

void WorkerPool::Drain(const std::atomic<int>& pending) {
  ShareBacklog();
  Worker worker(*this, /*helper=*/false, nullptr);
  while (worker.RunNext() || pending != 0) {
    if (!RunSharedJob(worker)) std::this_thread::yield();
  }
}

void WorkerPool::WakeWaiters() {
  if (parked_waiters_ == 0) return;
  const std::scoped_lock lock(mutex_);
  waiter_signal_.notify_all();
}

bool WorkerPool::InParallelFor() { return in_parallel_for; }

void WorkerPool::ParallelFor(int count, FunctionRef<void(int)> task) {
  LoopSlot* slot = nullptr;
  if (count > 1 && threads_ > 1 && !in_parallel_for) {
    auto* const free =
        std::ranges::find_if(slots_, [](auto& s) { return !s.taken.exchange(true); });
    if (free != slots_.end()) slot = free;
  }
  const bool nested = std::exchange(in_parallel_for, true);
  if (slot == nullptr) {
    for (int index = 0; index < count; ++index) task(index);
  } else {
    // A thread from outside the pool, such as one that packs weights, counts while it is here.
    const bool guest = Worker::In(*this) == nullptr;
    if (guest) ++working_;
    // The first task is always ours, so that successive kernels find their part in our cache.
    Loop loop{task, count, 1};
    slot->loop = &loop;
    if (working_.load(std::memory_order_relaxed) < std::min(threads_, count)) {
      const std::scoped_lock lock(mutex_);
      WakeHelpersLocked(static_cast<size_t>(count) - 1);
    }
    task(0);
    loop.RunTasks();
    slot->loop = nullptr;
    for (unsigned round = 0; slot->visitors != 0; ++round) Relax(round);
    slot->taken = false;
    if (guest) StopWorking();
  }
  in_parallel_for = nested;
}

}  // namespace greenroom
