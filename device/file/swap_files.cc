#include "device/file/swap_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/errors.h"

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

// Going past the process's limit raises a signal, even within a file that is long enough.
bool WithinFileLimit(std::uint64_t end) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || end <= limit.rlim_cur;
}

// Returns an errno.
int Reserve(int descriptor, Bytes size) {
  if (!WithinFileLimit(size.count())) return EFBIG;
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(descriptor, 0, static_cast<off_t>(size.count()));
  return error;
}

}  // namespace

std::byte* SwapFiles::Acquire(Bytes size) {
  const int descriptor = OpenNameless(folder_);
  int error = descriptor < 0 ? errno : Reserve(descriptor, size);
  void* memory = nullptr;
  if (error == 0) {
    memory = mmap(nullptr, size.count(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) error = errno;
  }
  const std::scoped_lock lock(mutex_);
  if (error != 0) {
    if (descriptor >= 0) close(descriptor);
    last_error_ = Failed("cannot make a swap file of {} in {}: {}", size.ToString(),
                         Quoted(folder_), std::generic_category().message(error));
    return nullptr;
  }
  last_error_ = {};
  files_.emplace(static_cast<std::byte*>(memory), File{descriptor, size});
  return static_cast<std::byte*>(memory);
}

void SwapFiles::Release(std::byte* segment, Bytes size) {
  const std::scoped_lock lock(mutex_);
  munmap(segment, size.count());
  close(files_.extract(segment).mapped().descriptor);
}

Status SwapFiles::health() const {
  const std::scoped_lock lock(mutex_);
  return last_error_;
}

Status SwapFiles::Copy(void* to, const void* from, Bytes size) const {
  int descriptor = -1;
  std::uint64_t offset = 0;
  const auto locate = [&](const void* pointer) {
    const std::scoped_lock lock(mutex_);
    const auto* const address = static_cast<const std::byte*>(pointer);
    const auto next = files_.upper_bound(address);
    if (next == files_.begin()) return false;
    offset = address - std::prev(next)->first;
    descriptor = std::prev(next)->second.descriptor;
    return Bytes(offset) + size <= std::prev(next)->second.size;
  };
  if (size.empty()) return {};
  const bool writes = locate(to);
  if (!writes && !locate(from)) return Failed("neither side of a swap lies in a swap file");
  int error = writes && !WithinFileLimit(offset + size.count()) ? EFBIG : 0;
  for (size_t done = 0; error == 0 && done < size.count();) {
    const size_t rest = size.count() - done;
    const auto at = static_cast<off_t>(offset + done);
    const ssize_t moved =
        writes ? pwrite(descriptor, static_cast<const std::byte*>(from) + done, rest, at)
               : pread(descriptor, static_cast<std::byte*>(to) + done, rest, at);
    if (moved > 0) done += moved;
    if (moved == 0) error = EIO;
    if (moved < 0 && errno != EINTR) error = errno;
  }
  if (error == 0) return {};
  return Failed("cannot {} a swap file in {}: {}", writes ? "write to" : "read from",
                Quoted(folder_), std::generic_category().message(error));
}

}  // namespace greenroom
