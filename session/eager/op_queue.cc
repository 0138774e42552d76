#include "session/eager/op_queue.h"

#include <utility>

#include "base/errors.h"

namespace greenroom {
namespace {

// The error of an earlier op that spoils `job`.
Status InheritedError(const OpJob& job) {
  for (const size_t operand : job.op->operands) GR_TRY(OpValue::Of(job.inputs[operand])->status);
  return {};
}

Status Blame(const OpJob& job, const Status& status) {
  return status.ok() ? status : status.In(Format("the single op {}", job.op->name));
}

void Spoil(const OpJob& job, const Status& error) {
  for (const OpTensor& output : job.outputs) OpValue::Of(output)->status = error;
}

}  // namespace

void OpQueue::Submit(OpJob& job, bool here) {
  Lock lock(mutex_);
  // Waiting for half of the queue spares a wake-up for each op.
  while (submitted_ - retired_ >= depth_) AwaitRetired(lock, submitted_ - depth_ / 2);
  const bool starts = here && !serving_;
  if (!starts) waiting_.push_back(std::move(job));
  ++submitted_;
  settled_.store(false, std::memory_order_relaxed);
  if (std::exchange(serving_, true)) return;
  if (!starts) return PostServer();
  Start(lock, job);  // NOLINT(bugprone-use-after-move): it was not queued.
  Serve(lock, /*may_launch=*/false);
}

Status OpQueue::DrainWithLock() {
  Lock lock(mutex_);
  AwaitRetired(lock, submitted_);
  if (retired_ == submitted_) settled_.store(true, std::memory_order_release);
  return std::exchange(error_, {});
}

size_t OpQueue::size() const {
  const std::scoped_lock lock(mutex_);
  return submitted_ - retired_;
}

void OpQueue::AwaitRetired(Lock& lock, std::uint64_t count) {
  if (retired_ >= count) return;
  Waiter waiter{count};
  waiters_.push_back(&waiter);
  lock.unlock();
  workers_->WorkUntil(waiter.done, this, [] {});
  lock.lock();
}

void OpQueue::PostServer() {
  const auto serve = [](void* target, void* /*context*/) {
    auto& queue = *static_cast<OpQueue*>(target);
    Lock lock(queue.mutex_);
    queue.waiter_woken_ = false;
    queue.Serve(lock, /*may_launch=*/true);
  };
  workers_->Post({serve, this, nullptr, this});
  workers_->ShareBacklog();
}

void OpQueue::Serve(Lock& lock, bool may_launch) {
  while (true) {
    if (!launched_.empty() && launched_.front().ended) {
      RetireFirstLaunched(lock);
    } else if (waiting_.empty()) {
      serving_ = false;
      return;
    } else if (!may_launch || waiter_woken_) {
      return PostServer();  // This thread may be a caller, whose own wait is over.
    } else {
      OpJob job = std::move(waiting_.front());
      waiting_.pop_front();
      Start(lock, job);
    }
  }
}

void OpQueue::Start(Lock& lock, OpJob& job) {
  if (!launched_.empty() && OpLauncher::Downloads(job)) AwaitLaunched(lock);
  lock.unlock();
  Stream& stream = job.op->devices.front()->stream();
  job.ended = true;
  job.status = InheritedError(job);
  if (job.status.ok()) job.status = Blame(job, Allocate(lock, job));
  if (job.status.ok()) {
    job.status = Blame(job, CatchExceptions([&] { return launcher_.Launch(job); }));
    job.ended = stream.synchronous();
  }
  if (!job.status.ok()) Spoil(job, job.status);
  if (job.ended && launched_.empty()) {
    Status error = Retire(job);
    lock.lock();
    return CountRetired(std::move(error));
  }
  OpJob& launched = launched_.emplace_back(std::move(job));
  if (!launched.ended)
    stream.WhenComplete([this, &launched](const Status& status) { OnEnded(launched, status); });
  lock.lock();
}

Status OpQueue::Allocate(Lock& lock, OpJob& job) {
  Status status = launcher_.Allocate(job);
  if (status.code() != StatusCode::kOutOfMemory || launched_.empty()) return status;
  lock.lock();
  AwaitLaunched(lock);  // They give memory back.
  lock.unlock();
  return launcher_.Allocate(job);
}

void OpQueue::OnEnded(OpJob& job, const Status& status) {
  const std::scoped_lock lock(mutex_);
  job.status.Update(Blame(job, status));
  job.ended = true;
  job_ended_.notify_one();
  // Retiring may destroy the stream, which its own thread could not do.
  if (!std::exchange(serving_, true)) PostServer();
}

void OpQueue::AwaitLaunched(Lock& lock) {
  while (!launched_.empty()) {
    job_ended_.wait(lock, [&] { return launched_.front().ended; });
    RetireFirstLaunched(lock);
  }
}

void OpQueue::RetireFirstLaunched(Lock& lock) {
  OpJob job = std::move(launched_.front());
  launched_.pop_front();
  lock.unlock();
  Status error = Retire(job);
  lock.lock();
  CountRetired(std::move(error));
}

// Returns the job's own error. One that it inherits was counted for the op that caused it.
Status OpQueue::Retire(OpJob& job) {
  const Status inherited = InheritedError(job);
  if (!inherited.ok() || !job.status.ok()) Spoil(job, inherited.ok() ? job.status : inherited);
  OpLauncher::ReturnLoans(job);
  for (const auto& lease : job.op->program->devices) lease->Leave();
  Status error = inherited.ok() ? std::move(job.status) : Status();
  // Now, and not when the caller has the lock again.
  job.inputs.clear();
  job.outputs.clear();
  job.op = nullptr;
  return error;
}

void OpQueue::CountRetired(Status error) {
  error_.Update(std::move(error));
  if (++retired_ == submitted_ && error_.ok()) settled_.store(true, std::memory_order_release);
  const size_t woken = std::erase_if(waiters_, [&](Waiter* waiter) {
    if (waiter->retired > retired_) return false;
    waiter->done = true;
    return true;
  });
  if (woken == 0) return;
  waiter_woken_ = true;
  workers_->WakeWaiters();
}

}  // namespace greenroom
