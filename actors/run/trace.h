#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "program/program.h"

namespace greenroom {

// A log of what a program's actors did. Thread-safe.
class Trace {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr int kFormatVersion = 1;
  static constexpr size_t kMostEvents = 1'000'000;  // Later ones are counted and dropped.

  enum class Kind : std::uint8_t { kStep, kRequest, kCallback, kLaunch, kFree, kMemory };

  // `subject` is a step's number, a segment, a launch or a device; `bytes` are those in use on it.
  void Mark(Kind kind, size_t subject, Bytes bytes = {});
  // Something that began at `begin` and ends now.
  void Span(Kind kind, size_t subject, Clock::time_point begin);

  // In Chrome's trace event format.
  // Several programs' events on one time line.
  static std::string ToJson(const std::vector<std::pair<const Trace*, const Program*>>& traces);

 private:
  struct Event {
    Kind kind;
    int thread;
    size_t subject;
    Bytes bytes;
    Clock::time_point begin;
    Clock::time_point end;
  };
  void Add(const Event& event);
  void AppendEvents(const Program& program, Clock::time_point origin, std::string& json) const;

  const Clock::time_point origin_ = Clock::now();
  mutable std::mutex mutex_;
  std::vector<Event> events_;
  size_t dropped_ = 0;
};

}  // namespace greenroom
