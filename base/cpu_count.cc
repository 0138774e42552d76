#include "base/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

namespace greenroom {
namespace {

std::optional<int> QuotaOf(const std::string& folder) {
  double quota = 0;  // "max" fails to parse and leaves 0; version 1 writes -1.
  double period = 0;
  if (std::ifstream version2(folder + "/cpu.max"); version2) {
    version2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min(std::ceil(quota / period), 1e6));
}

}  // namespace

std::optional<int> CgroupCpuLimit(const std::string& membership_file, const std::string& mount) {
  std::optional<int> limit;
  std::ifstream membership(membership_file);
  for (std::string line; std::getline(membership, line);) {  // "id:controllers:path"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    const std::string root = controllers.empty() ? mount : mount + "/cpu";
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      if (const auto quota = QuotaOf(root + path)) limit = std::min(*quota, limit.value_or(*quota));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return limit;
}

int AvailableCpuCount() {
  cpu_set_t mask;
  const int cpus = sched_getaffinity(0, sizeof(mask), &mask) == 0
                       ? CPU_COUNT(&mask)
                       : static_cast<int>(std::thread::hardware_concurrency());
  const int quota = CgroupCpuLimit("/proc/self/cgroup", "/sys/fs/cgroup").value_or(cpus);
  return std::max(1, std::min(cpus, quota));
}

}  // namespace greenroom
