#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

namespace indicators {
class ProgressBar;
}  // namespace indicators

namespace greenroom::runner {

// Shows progress on standard error, if that is a terminal, once the work has lasted half a second.
// One thread at a time.
class ProgressBar {
 public:
  explicit ProgressBar(std::int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();  // Erases it.

  // Makes room for a line on the terminal. The bar comes back below it.
  static void Erase();
  void Update(std::int64_t done, std::chrono::steady_clock::time_point now);

 private:
  const std::int64_t total_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point next_draw_;
  std::unique_ptr<indicators::ProgressBar> bar_;
};

}  // namespace greenroom::runner
