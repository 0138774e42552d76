#include "base/scratch/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/errors.h"
#include "base/positioned_io.h"

namespace greenroom {
namespace {

constexpr Bytes kSmallestDropped = Bytes::KiB(256);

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

// Returns false if a file no longer has the pages. Before Linux 5.14 it cannot tell.
bool MapPages(const void* data, Bytes size) {
  constexpr int kPopulateRead = 22;
  const size_t before = reinterpret_cast<std::uintptr_t>(data) % PageSize();
  auto* const start = const_cast<std::byte*>(static_cast<const std::byte*>(data)) - before;
  return madvise(start, before + size.count(), kPopulateRead) == 0 || errno != EFAULT;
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
  if (size < kSmallestDropped) return;
  const std::span pages = WholePages(data, size);
  const size_t first = reinterpret_cast<std::uintptr_t>(pages.data()) / PageSize();
  if (!pages.empty() && AreFilePages(first, 1) && AreFilePages(first, pages.size() / PageSize()))
    DropPages(data, size);
}

bool IsMappedFromFile(const void* data, Bytes size) {
  if (size < kSmallestDropped) return false;
  const std::span pages = WholePages(data, size);
  if (!MapPages(pages.data(), Bytes(1))) return false;
  [[maybe_unused]] const std::byte first = *static_cast<const volatile std::byte*>(pages.data());
  return AreFilePages(reinterpret_cast<std::uintptr_t>(pages.data()) / PageSize(),
                      pages.size() / PageSize());
}

Status CopyFromMapping(void* to, const void* from, Bytes size) {
  constexpr size_t kPiece = 4 << 20;
  for (size_t done = 0, length = 0; done < size.count(); done += length) {
    const std::byte* const piece = static_cast<const std::byte*>(from) + done;
    length = kPiece + DistanceToMultiple(piece, kPiece);
    if (size.count() - done < length + kPiece) length = size.count() - done;
    if (!MapPages(piece, Bytes(length)))
      return Failed("the file of a mapped weight has been shortened, or cannot be read");
    std::memcpy(static_cast<std::byte*>(to) + done, piece, length);
    DropFilePages(piece, Bytes(length));
  }
  return {};
}

}  // namespace greenroom
