// The limits that a container puts on this process.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"

namespace greenroom {

// Reads the cgroups, of version 1 or 2, that `membership_file` lists, and their ancestors under
// `mount`. Each answer is that of the tightest one, or nothing if none has a limit.
struct Cgroups {
  std::string membership_file = "/proc/self/cgroup";
  std::string mount = "/sys/fs/cgroup";

  // The quota, rounded up to whole CPUs.
  std::optional<int> CpuLimit() const;
  // What the process may still take. Cached files count as free, since the system drops them first.
  std::optional<Bytes> AvailableMemory() const;
};

// What the system says it can give without killing a process; unlimited if it does not say.
Bytes AvailableHostMemory();

}  // namespace greenroom
