#include "base/cgroup.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <limits>

namespace greenroom {
namespace {

std::optional<int> QuotaOf(const std::string& folder, bool version2) {
  double quota = 0;  // "max" fails to parse and leaves 0; version 1 writes -1.
  double period = 0;
  if (version2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min(std::ceil(quota / period), 1e6));
}

std::optional<Bytes> HeadroomOf(const std::string& folder, bool version2) {
  constexpr std::uint64_t kNoLimit = std::uint64_t{1} << 62;  // Version 1 writes nearly 2^63.
  std::uint64_t limit = 0;
  std::ifstream(folder + (version2 ? "/memory.max" : "/memory.limit_in_bytes")) >> limit;
  if (limit == 0 || limit >= kNoLimit) return std::nullopt;
  std::uint64_t used = 0;
  std::ifstream(folder + (version2 ? "/memory.current" : "/memory.usage_in_bytes")) >> used;
  const std::string prefix = version2 ? "" : "total_";
  std::ifstream statistics(folder + "/memory.stat");
  std::uint64_t bytes = 0;
  for (std::string key; statistics >> key >> bytes;) {
    if (key == prefix + "active_file" || key == prefix + "inactive_file")
      used -= std::min(used, bytes);
  }
  return Bytes(limit - std::min(limit, used));
}

template <class T>
std::optional<T> Least(const Cgroups& cgroups, const std::string& controller,
                       std::optional<T> (*read)(const std::string& folder, bool version2)) {
  std::optional<T> least;
  const std::string listed = "," + controller + ",";
  std::ifstream membership(cgroups.membership_file);
  for (std::string line; std::getline(membership, line);) {  // "id:controllers:path"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find(listed) == std::string::npos) continue;
    const std::string root = version2 ? cgroups.mount : cgroups.mount + "/" + controller;
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      if (const std::optional<T> own = read(root + path, version2))
        least = std::min(*own, least.value_or(*own));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return least;
}

}  // namespace

std::optional<int> Cgroups::CpuLimit() const { return Least(*this, "cpu", QuotaOf); }

std::optional<Bytes> Cgroups::AvailableMemory() const { return Least(*this, "memory", HeadroomOf); }

Bytes AvailableHostMemory() {
  std::ifstream meminfo("/proc/meminfo");
  Bytes available;
  std::uint64_t kibibytes = 0;
  for (std::string key; meminfo >> key >> kibibytes;) {
    if (key == "MemAvailable:" || key == "SwapFree:") available += Bytes::KiB(kibibytes);
    meminfo.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  // That file speaks of the machine, even inside a container.
  return std::min(available.empty() ? Bytes::Unlimited() : available,
                  Cgroups().AvailableMemory().value_or(Bytes::Unlimited()));
}

}  // namespace greenroom
