#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/errors.h"
#include "base/positioned_io.h"

namespace greenroom {
namespace {

std::string LastError() { return std::generic_category().message(errno); }

// For a pipe or a device, which has no positions.
bool WriteAll(int descriptor, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(static_cast<size_t>(written));
  }
  return true;
}

// Past the process's limit on file size it fails, where a plain write would raise a signal.
bool WriteAllAt(int descriptor, std::uint64_t offset, std::string_view contents) {
  errno = WriteAt(descriptor, offset, std::as_bytes(std::span(contents)));
  return errno == 0;
}

// Follows symbolic links, so that replacing a file keeps the link to it.
std::string Resolved(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : path;
}

std::string PartialOf(const std::string& path) { return path + ".partial"; }

Status CannotWrite(const std::string& path) {
  const std::string reason = LastError();
  return Failed("cannot write {}: {}", Quoted(path), reason);
}

// Waits for the file's other writer, and says whether `path` still names the file after that.
bool Lock(int descriptor, const std::string& path) {
  // Any other error means a file system without locks, which still serves one writer.
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
  struct stat held{};
  struct stat named{};
  return fstat(descriptor, &held) == 0 && lstat(path.c_str(), &named) == 0 &&
         held.st_ino == named.st_ino;
}

// Makes a rename last. Not every file system can, and the rename has happened either way.
void SyncFolderOf(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

Result<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  InputFile file(path, open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &info) != 0) {
    const std::string reason = LastError();
    return InvalidArgument("cannot open {}: {}", Quoted(path), reason);
  }
  if (!S_ISREG(info.st_mode)) {
    return InvalidArgument("{} is {}", Quoted(path),
                           S_ISDIR(info.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  file.size_ = static_cast<std::uint64_t>(info.st_size);
  return file;
}

InputFile InputFile::InMemory(std::string name, std::span<const std::byte> contents) {
  InputFile file(std::move(name), -1);
  file.size_ = contents.size();
  file.memory_ = contents.data();
  return file;
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

Status InputFile::Read(std::uint64_t offset, std::span<std::byte> target) const {
  if (memory_ != nullptr) {
    if (offset > size_ || target.size() > size_ - offset)
      return InvalidArgument("{} is truncated at byte {}", Quoted(path_), size_);
    std::copy_n(memory_ + offset, target.size(), target.data());
    return {};
  }
  while (!target.empty()) {
    const ssize_t got =
        pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
    if (got == 0) return InvalidArgument("{} is truncated at byte {}", Quoted(path_), offset);
    if (got < 0) {
      if (errno == EINTR) continue;
      const std::string reason = LastError();
      return InvalidArgument("cannot read {}: {}", Quoted(path_), reason);
    }
    offset += static_cast<size_t>(got);
    target = target.subspan(static_cast<size_t>(got));
  }
  return {};
}

Result<ReplacementFile> ReplacementFile::Begin(const std::string& path) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (path.empty() || (exists && !S_ISREG(old.st_mode)))
    return InvalidArgument("cannot replace {}: it is not a regular file", Quoted(path));
  const std::string target = Resolved(path);
  const std::string partial = PartialOf(target);
  constexpr int kMostTurns = 10'000;
  for (int turn = 0; turn < kMostTurns; ++turn) {
    const int descriptor =
        open(partial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
    if (descriptor < 0) return CannotWrite(path);
    if (!Lock(descriptor, partial)) {
      close(descriptor);
      continue;
    }
    ReplacementFile file(target, descriptor);
    if (ftruncate(descriptor, 0) != 0) return CannotWrite(path);
    if (exists) fchmod(descriptor, (old.st_mode & 0777) | S_IWUSR);
    return file;
  }
  return Failed("cannot write {}: others keep replacing it", Quoted(path));
}

ReplacementFile::~ReplacementFile() {
  if (descriptor_ < 0) return;
  unlink(PartialOf(path_).c_str());
  Close();
}

Status ReplacementFile::Write(std::uint64_t offset, std::string_view contents) {
  return WriteAllAt(descriptor_, offset, contents) ? Status() : CannotWrite(path_);
}

Status ReplacementFile::CommitAs(const std::string& path) {
  if (fsync(descriptor_) != 0 || rename(PartialOf(path_).c_str(), path.c_str()) != 0)
    return CannotWrite(path);
  Close();
  SyncFolderOf(path);
  return {};
}

void ReplacementFile::Close() {
  flock(descriptor_, LOCK_UN);  // Closing would not unlock it if the host has forked meanwhile.
  close(std::exchange(descriptor_, -1));
}

Status WriteFile(const std::string& path, std::string_view contents) {
  struct stat info{};
  const bool direct = stat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode);
  const std::string target = Resolved(path);
  const std::string written = direct ? path : Format("{}.{}.partial", target, gettid());
  const int descriptor = open(written.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

  std::string reason;
  if (descriptor < 0 ||
      !(direct ? WriteAll(descriptor, contents) : WriteAllAt(descriptor, 0, contents)))
    reason = LastError();
  if (descriptor >= 0 && close(descriptor) != 0 && reason.empty()) reason = LastError();
  if (!direct) {
    if (reason.empty() && rename(written.c_str(), target.c_str()) != 0) reason = LastError();
    if (!reason.empty()) unlink(written.c_str());
  }
  return reason.empty() ? Status() : Failed("cannot write {}: {}", Quoted(path), reason);
}

}  // namespace greenroom
