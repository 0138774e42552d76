#pragma once

#include <optional>
#include <string>

namespace greenroom {

// How many threads this process can keep busy: the CPUs of its affinity mask, or fewer if a cgroup
// quota says so.
int AvailableCpuCount();

// The tightest CPU quota, rounded up to whole CPUs, on the cgroups (version 1 or 2) that
// `membership_file` lists and on their ancestors under `mount`.
std::optional<int> CgroupCpuLimit(const std::string& membership_file, const std::string& mount);

}  // namespace greenroom
