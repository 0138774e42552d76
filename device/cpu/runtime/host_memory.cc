#include "device/cpu/runtime/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"

namespace greenroom::cpu {
namespace {

// Linux grants mappings that it cannot back, and kills the process that then touches them.
bool CanBack(Bytes size) { return size < Bytes::MiB(64) || size <= AvailableHostMemory(); }

std::byte* NewMapping(Bytes size, int access) {
  void* const memory = mmap(nullptr, size.count(), access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  if (size >= Bytes::MiB(2)) madvise(memory, size.count(), MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

class HostMemory final : public SegmentSource, public Pager {
 public:
  std::byte* Acquire(Bytes size) override {
    return CanBack(size) ? NewMapping(size, PROT_READ | PROT_WRITE) : nullptr;
  }
  void Release(std::byte* segment, Bytes size) override { munmap(segment, size.count()); }
  Bytes granularity() const override { return page_; }
  Bytes alignment() const override { return Bytes(64); }
  Pager* pager() override { return this; }

  std::byte* Reserve(Bytes size) override {
    // Under `ulimit -v`, spare addresses would be taken from the rest of the process.
    rlimit addresses = {};
    if (getrlimit(RLIMIT_AS, &addresses) != 0 || addresses.rlim_cur != RLIM_INFINITY)
      return nullptr;
    return NewMapping(size, PROT_NONE);
  }
  Bytes range_size() const override { return Bytes::MiB(16 << 10); }

  bool Map(std::byte* pages, Bytes size) override {
    return CanBack(size) && mprotect(pages, size.count(), PROT_READ | PROT_WRITE) == 0;
  }
  void Unmap(std::byte* pages, Bytes size) override {
    // Without access, the kernel cannot fill the hole again to make a huge page.
    mprotect(pages, size.count(), PROT_NONE);
    madvise(pages, size.count(), MADV_DONTNEED);
  }

 private:
  const Bytes page_{static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE))};
};

}  // namespace

std::unique_ptr<SegmentSource> MakeHostMemory() { return std::make_unique<HostMemory>(); }

}  // namespace greenroom::cpu
