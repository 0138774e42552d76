#pragma once

#include <functional>
#include <thread>

namespace greenroom {

// Calls `sweep`, on a thread of its own, whenever the pages of files that the process has in its
// resident memory have grown by some megabytes.
class PageSweeper {
 public:
  explicit PageSweeper(std::function<void()> sweep);

 private:
  std::jthread thread_;
};

}  // namespace greenroom
