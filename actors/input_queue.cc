#include "actors/input_queue.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/errors.h"

namespace greenroom {

struct InputQueue::State {
  // Under the lock, so that a reader is never woken after it has left.
  void WakeReadersLocked() {
    for (const auto& [reader, wake] : std::exchange(readers, {})) wake();
  }

  const size_t capacity;
  const ForkWitness witness{};
  std::mutex mutex;
  std::condition_variable has_room;
  std::deque<std::vector<Tensor>> batches;
  std::optional<Status> end;
  std::map<const void*, std::function<void()>> readers;
};

InputQueue::InputQueue(size_t capacity) : state_(new State{std::max<size_t>(capacity, 1)}) {}
InputQueue::~InputQueue() = default;

Status InputQueue::Push(std::vector<Tensor> batch) {
  State& state = *state_;
  GR_TRY(state.witness.Check());
  std::unique_lock lock(state.mutex);
  state.has_room.wait(lock, [&] { return state.batches.size() < state.capacity || state.end; });
  if (state.end) return state.end->ok() ? InvalidArgument("the input queue is closed") : *state.end;
  state.batches.push_back(std::move(batch));
  state.WakeReadersLocked();
  return {};
}

void InputQueue::Close(Status outcome) {
  State& state = *state_;
  if (state.witness.forked()) return;
  const std::scoped_lock lock(state.mutex);
  if (!state.end) state.end = std::move(outcome);
  state.has_room.notify_all();
  state.WakeReadersLocked();
}

size_t InputQueue::size() const {
  if (state_->witness.forked()) return 0;
  const std::scoped_lock lock(state_->mutex);
  return state_->batches.size();
}

InputQueue::Next InputQueue::Pop(const void* reader, std::function<void()> wake) {
  State& state = *state_;
  if (state.witness.forked()) return {.end = state.witness.Check()};
  const std::scoped_lock lock(state.mutex);
  state.readers.erase(reader);
  if (state.batches.empty()) {
    if (!state.end && wake) state.readers[reader] = std::move(wake);
    return {.end = state.end};
  }
  Next next{std::move(state.batches.front())};
  state.batches.pop_front();
  state.has_room.notify_one();
  return next;
}

void InputQueue::Forget(const void* reader) {
  if (state_->witness.forked()) return;
  const std::scoped_lock lock(state_->mutex);
  state_->readers.erase(reader);
}

}  // namespace greenroom
