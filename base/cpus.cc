#include "base/cpus.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/cgroup.h"

namespace greenroom {
namespace {

bool OpenMpMayBind() {
  return std::ranges::any_of(
      std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
      // NOLINTNEXTLINE(concurrency-mt-unsafe)
      [](const char* name) { return std::getenv(name) != nullptr; });
}

// Python's wheels bring their own, under names of their own.
std::vector<std::string> LoadedOpenMpLibraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* found) {
        const std::string name = std::filesystem::path(library->dlpi_name).filename();
        if (name.starts_with("libgomp") || name.starts_with("libomp") ||
            name.starts_with("libiomp"))
          static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

void AddPlaces(const std::string& path, cpu_set_t& cpus) {
  void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  const auto places = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  const int count = places != nullptr && size != nullptr && list != nullptr ? places() : 0;
  for (int place = 0; place < count; ++place) {
    std::vector<int> ids(size(place));
    list(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cpus);
  }
  dlclose(library);
}

std::optional<cpu_set_t> AvailableCpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0) return std::nullopt;
  if (!OpenMpMayBind()) return cpus;
  for (const std::string& path : LoadedOpenMpLibraries()) AddPlaces(path, cpus);
  return cpus;
}

}  // namespace

int AvailableCpuCount() {
  const std::optional<cpu_set_t> set = AvailableCpus();
  const int cpus = set ? CPU_COUNT(&*set) : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cpus, Cgroups().CpuLimit().value_or(cpus)));
}

void AllowOnAvailableCpus(pthread_t thread) {
  if (!OpenMpMayBind()) return;
  if (const std::optional<cpu_set_t> cpus = AvailableCpus())
    pthread_setaffinity_np(thread, sizeof(*cpus), &*cpus);
}

}  // namespace greenroom
