#include "actors/input_queue.h"

#include <utility>

#include "base/errors.h"

namespace greenroom {

Status InputQueue::Push(std::vector<Tensor> batch) {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, [&] { return batches_.size() < capacity_ || end_; });
  if (end_) return end_->ok() ? InvalidArgument("the input queue is closed") : *end_;
  batches_.push_back(std::move(batch));
  WakeReadersLocked();
  return {};
}

void InputQueue::Close(Status outcome) {
  const std::scoped_lock lock(mutex_);
  if (!end_) end_ = std::move(outcome);
  has_room_.notify_all();
  WakeReadersLocked();
}

size_t InputQueue::size() const {
  const std::scoped_lock lock(mutex_);
  return batches_.size();
}

InputQueue::Next InputQueue::Pop(const void* reader, std::function<void()> wake) {
  const std::scoped_lock lock(mutex_);
  readers_.erase(reader);
  if (batches_.empty()) {
    if (!end_ && wake) readers_[reader] = std::move(wake);
    return {.end = end_};
  }
  Next next{std::move(batches_.front())};
  batches_.pop_front();
  has_room_.notify_one();
  return next;
}

void InputQueue::Forget(const void* reader) {
  const std::scoped_lock lock(mutex_);
  readers_.erase(reader);
}

// Under the lock, so that a reader is never woken after it has left.
void InputQueue::WakeReadersLocked() {
  for (const auto& [reader, wake] : std::exchange(readers_, {})) wake();
}

}  // namespace greenroom
