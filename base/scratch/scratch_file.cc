#include "base/scratch/scratch_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "base/errors.h"
#include "base/scratch/positioned_io.h"

namespace greenroom {
namespace {

int OpenNameless(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor >= 0 || errno != EOPNOTSUPP) return descriptor;
  std::string path = folder + "/greenroom-swap-XXXXXX";
  const int named = mkostemp(path.data(), O_CLOEXEC);
  if (named >= 0) unlink(path.c_str());
  return named;
}

// Returns an errno.
int Reserve(int descriptor, Bytes size) {
  if (!WithinFileLimit(size.count())) return EFBIG;
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(descriptor, 0, static_cast<off_t>(size.count()));
  return error;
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

Result<ScratchFile> ScratchFile::Create(const std::string& folder, Bytes size) {
  const int descriptor = OpenNameless(folder);
  int error = descriptor < 0 ? errno : Reserve(descriptor, size);
  ScratchFile file(folder, descriptor, size);
  if (error == 0) {
    void* const memory =
        mmap(nullptr, size.count(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) {
      error = errno;
    } else {
      file.mapping_ = {static_cast<std::byte*>(memory),
                       [size](std::byte* start) { munmap(start, size.count()); }};
    }
  }
  GR_TRY(file.Outcome("make", error));
  return file;
}

ScratchFile::~ScratchFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

Status ScratchFile::Read(std::uint64_t offset, std::span<std::byte> to) const {
  return Outcome("read from", ReadAt(descriptor_, offset, to));
}

Status ScratchFile::Write(std::uint64_t offset, std::span<const std::byte> from) const {
  return Outcome("write to", WriteAt(descriptor_, offset, from));
}

Status ScratchFile::Outcome(std::string_view action, int error) const {
  if (error == 0) return {};
  return Failed("cannot {} a swap file of {} in {}: {}", action, size_.ToString(), Quoted(folder_),
                std::generic_category().message(error));
}

void DropFilePages(const void* data, Bytes size) {
  if (size < Bytes::KiB(256)) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const size_t skipped = (page - address % page) % page;
  const size_t first = (address + skipped) / page;
  const size_t count = (size.count() - skipped) / page;
  if (count > 0 && AreFilePages(first, 1) && AreFilePages(first, count))
    madvise(const_cast<char*>(static_cast<const char*>(data)) + skipped, count * page,
            MADV_DONTNEED);
}

}  // namespace greenroom
