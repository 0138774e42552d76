#include "base/positioned_io.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>

namespace greenroom {
namespace {

template <class Call, class Byte>
int Transfer(const Call& call, int descriptor, std::uint64_t offset, std::span<Byte> rest) {
  while (!rest.empty()) {
    const ssize_t moved = call(descriptor, rest.data(), rest.size(), static_cast<off_t>(offset));
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return moved == 0 ? ENODATA : errno;
    rest = rest.subspan(moved);
    offset += moved;
  }
  return 0;
}

}  // namespace

int ReadAt(int descriptor, std::uint64_t offset, std::span<std::byte> to) {
  return Transfer(pread, descriptor, offset, to);
}

int WriteAt(int descriptor, std::uint64_t offset, std::span<const std::byte> from) {
  return WithinFileLimit(offset + from.size()) ? Transfer(pwrite, descriptor, offset, from) : EFBIG;
}

bool WithinFileLimit(std::uint64_t end) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || end <= limit.rlim_cur;
}

}  // namespace greenroom
