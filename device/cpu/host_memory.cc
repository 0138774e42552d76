#include "device/cpu/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <limits>
#include <string>

namespace greenroom::cpu {
namespace {

class HostMemory final : public SegmentSource {
 public:
  std::byte* Acquire(Bytes size) override {
    // Linux grants mappings that it cannot back, and kills the process that then touches them.
    if (size >= Bytes::MiB(64) && size > AvailableHostMemory()) return nullptr;
    void* const memory =
        mmap(nullptr, size.count(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    if (size >= Bytes::MiB(2)) madvise(memory, size.count(), MADV_HUGEPAGE);
    return static_cast<std::byte*>(memory);
  }

  void Release(std::byte* segment, Bytes size) override { munmap(segment, size.count()); }
  Bytes granularity() const override { return page_; }
  Bytes alignment() const override { return Bytes(64); }

 private:
  const Bytes page_{static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE))};
};

}  // namespace

Bytes AvailableHostMemory() {
  std::ifstream meminfo("/proc/meminfo");
  Bytes available;
  std::uint64_t kibibytes = 0;
  for (std::string key; meminfo >> key >> kibibytes;) {
    if (key == "MemAvailable:" || key == "SwapFree:") available += Bytes::KiB(kibibytes);
    meminfo.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return available.empty() ? Bytes::Unlimited() : available;
}

std::unique_ptr<SegmentSource> MakeHostMemory() { return std::make_unique<HostMemory>(); }

}  // namespace greenroom::cpu
