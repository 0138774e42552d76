#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

namespace greenroom::solver {

using Deadline = std::optional<std::chrono::steady_clock::time_point>;

// Counts one thread's steps, and says when it has to stop. `cancelled` must outlive it.
class Effort {
 public:
  Effort(std::uint64_t most_steps, Deadline deadline, const std::atomic<bool>* cancelled = nullptr)
      : most_steps_(most_steps), deadline_(deadline), cancelled_(cancelled) {}

  void Spend(std::uint64_t steps) { spent_ += steps; }
  std::uint64_t spent() const { return spent_; }

  // Once true, it stays true. Cheap enough to ask for every item.
  bool Exhausted() {
    if (spent_ >= next_look_) {
      next_look_ = spent_ + kStepsBetweenLooks;
      if ((cancelled_ != nullptr && cancelled_->load()) ||
          (deadline_ && std::chrono::steady_clock::now() >= *deadline_)) {
        most_steps_ = 0;
      }
    }
    return spent_ >= most_steps_;
  }

 private:
  static constexpr std::uint64_t kStepsBetweenLooks = 100'000;

  std::uint64_t most_steps_;
  Deadline deadline_;
  const std::atomic<bool>* cancelled_;
  std::uint64_t spent_ = 0;
  std::uint64_t next_look_ = 0;
};

}  // namespace greenroom::solver
