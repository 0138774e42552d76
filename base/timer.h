#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace greenroom {

// Calls functions at given times on a thread of its own, which starts with the first alarm.
// Thread-safe.
class Timer {
 public:
  using Clock = std::chrono::steady_clock;
  using Alarm = std::pair<Clock::time_point, std::uint64_t>;

  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  Alarm Set(Clock::time_point when, std::function<void()> action);

  // Does not wait: an action that has begun may still be running.
  void Cancel(Alarm alarm);

 private:
  void Serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Alarm, std::function<void()>> alarms_;
  std::uint64_t serial_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace greenroom
