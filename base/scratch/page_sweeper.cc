#include "base/scratch/page_sweeper.h"

#include <algorithm>
#include <chrono>
#include <fstream>

#include "base/scratch/pages.h"

namespace greenroom {
namespace {

// A thread maps about as much in one interval as is allowed.
constexpr std::chrono::milliseconds kInterval(4);
constexpr Bytes kAllowance = Bytes::MiB(24);

Bytes ResidentFilePages(std::ifstream& statm) {
  size_t unused = 0;
  size_t pages = 0;
  statm.seekg(0) >> unused >> unused >> pages;
  return Bytes(pages * PageSize());
}

}  // namespace

PageSweeper::PageSweeper(std::function<void()> sweep)
    : thread_([sweep = std::move(sweep)](const std::stop_token& stop) {
        std::ifstream statm("/proc/self/statm");
        for (Bytes least; !stop.stop_requested(); std::this_thread::sleep_for(kInterval)) {
          const Bytes now = ResidentFilePages(statm);
          least = std::min(least, now);
          if (now < least + kAllowance) continue;
          sweep();
          least = ResidentFilePages(statm);
        }
      }) {}

}  // namespace greenroom
