#include "base/timer.h"

namespace greenroom {

Timer::~Timer() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Timer::Alarm Timer::Set(Clock::time_point when, std::function<void()> action) {
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { Serve(); });
  const auto entry = alarms_.emplace(Alarm(when, ++serial_), std::move(action)).first;
  if (entry == alarms_.begin()) changed_.notify_one();
  return entry->first;
}

void Timer::Cancel(Alarm alarm) {
  const std::scoped_lock lock(mutex_);
  alarms_.erase(alarm);
}

void Timer::Serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (alarms_.empty()) {
      changed_.wait(lock);
    } else if (const Clock::time_point next = alarms_.begin()->first.first; next > Clock::now()) {
      changed_.wait_until(lock, next);
    } else {
      auto due = alarms_.extract(alarms_.begin());
      lock.unlock();
      due.mapped()();
      due = {};
      lock.lock();
    }
  }
}

}  // namespace greenroom
