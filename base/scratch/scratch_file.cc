#include "base/scratch/scratch_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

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

}  // namespace greenroom
