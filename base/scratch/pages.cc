#include "base/scratch/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/positioned_io.h"

namespace greenroom {
namespace {

std::span<const std::byte> WholePages(const void* data, Bytes size) {
  const size_t skipped = DistanceToMultiple(data, PageSize());
  if (size.count() <= skipped) return {};
  return {static_cast<const std::byte*>(data) + skipped,
          (size.count() - skipped) / PageSize() * PageSize()};
}

// Whether each page is absent or a file's. One that the process has a copy of its own of is
// neither.
bool AreFilePages(size_t first, size_t count) {
  constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62;
  constexpr std::uint64_t kOfAFile = std::uint64_t{1} << 61;
  const int descriptor = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  std::vector<std::uint64_t> entries(count);
  const int error =
      ReadAt(descriptor, first * sizeof(entries[0]), std::as_writable_bytes(std::span(entries)));
  close(descriptor);
  return error == 0 && (entries[0] & kOfAFile) != 0 &&
         std::ranges::all_of(entries, [](std::uint64_t entry) {
           return (entry & kOfAFile) != 0 || (entry & kPresentOrSwapped) == 0;
         });
}

}  // namespace

size_t PageSize() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

size_t DistanceToMultiple(const void* address, size_t unit) {
  return (unit - reinterpret_cast<std::uintptr_t>(address) % unit) % unit;
}

void DropPages(const void* data, Bytes size) {
  if (const std::span pages = WholePages(data, size); !pages.empty())
    madvise(const_cast<std::byte*>(pages.data()), pages.size(), MADV_DONTNEED);
}

void DropFilePages(const void* data, Bytes size) {
  if (size < Bytes::KiB(256)) return;
  const std::span pages = WholePages(data, size);
  const size_t first = reinterpret_cast<std::uintptr_t>(pages.data()) / PageSize();
  if (!pages.empty() && AreFilePages(first, 1) && AreFilePages(first, pages.size() / PageSize()))
    DropPages(data, size);
}

}  // namespace greenroom
