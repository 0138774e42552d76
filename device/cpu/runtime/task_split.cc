#include "device/cpu/runtime/task_split.h"

#include <algorithm>
#include <array>
#include <atomic>

namespace greenroom::cpu {
namespace {

constexpr int kMostRanges = 32;  // Further threads begin by taking from others.

struct alignas(64) Range {
  std::atomic<std::int64_t> left;    // How many of its tasks nobody has claimed.
  std::atomic<std::int64_t> stolen;  // How many were taken from its end.
};

}  // namespace

void TaskSplit::Run(FunctionRef<void(const Turn&)> body) const {
  if (parts_ <= 1) {
    for (std::int64_t task = 0; task < count_; ++task) {
      body({0, task, task - 1, task + 1 < count_ ? task + 1 : kNone});
    }
    return;
  }
  const int count = std::min(parts_, kMostRanges);
  const auto begin = [&](int range) { return count_ * range / count; };
  std::array<Range, kMostRanges> ranges;
  for (int i = 0; i < count; ++i) {
    ranges[i].left.store(begin(i + 1) - begin(i), std::memory_order_relaxed);
  }
  workers_->ParallelFor(parts_, [&](int part) {
    std::int64_t previous = kNone;
    for (int i = 0; i < count; ++i) {
      const int index = (part + i) % count;
      Range& range = ranges[index];
      const bool own = i == 0 && part < count;
      for (std::int64_t front = begin(index); range.left > 0; ++front) {
        const std::int64_t left = --range.left;
        if (left < 0) break;
        const std::int64_t task = own ? front : begin(index + 1) - ++range.stolen;
        body({part, task, previous, left == 0 ? kNone : task + (own ? 1 : -1)});
        previous = task;
      }
    }
  });
}

}  // namespace greenroom::cpu
