// Reading and writing users' files, with errors that name the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace greenroom {

// A regular file, open for reading. It is read and not mapped, so that a file that shrinks gives an
// error instead of a signal.
class InputFile {
 public:
  static Result<InputFile> Open(const std::string& path);
  // Reads `contents`, which must outlive it, instead. It has no descriptor, and errors say `name`.
  static InputFile InMemory(std::string name, std::span<const std::byte> contents);
  InputFile(InputFile&& other) noexcept
      : path_(std::move(other.path_)),
        descriptor_(std::exchange(other.descriptor_, -1)),
        size_(other.size_),
        memory_(other.memory_) {}
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }

  // Fills all of `target`, or fails.
  Status Read(std::uint64_t offset, std::span<std::byte> target) const;

 private:
  InputFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  std::string path_;
  int descriptor_;
  std::uint64_t size_ = 0;
  const std::byte* memory_ = nullptr;
};

// The next contents of a regular file. Whenever the process or the machine stops, the path has all
// of the old contents or all of the new. They gather in "<path>.partial", which is removed unless
// it is committed; one that a killed process left is taken over, and other writers wait their turn.
class ReplacementFile {
 public:
  static Result<ReplacementFile> Begin(const std::string& path);
  ReplacementFile(ReplacementFile&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  ReplacementFile& operator=(ReplacementFile&&) = delete;
  ~ReplacementFile();

  Status Write(std::uint64_t offset, std::string_view contents);

  // Either one is the last call. `path` must be on the same file system.
  Status Commit() { return CommitAs(path_); }
  Status CommitAs(const std::string& path);

 private:
  ReplacementFile(std::string path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}
  void Close();

  std::string path_;
  int descriptor_;
};

// Replaces the file at `path` with `contents`. A failure leaves the old file as it was. A pipe or a
// terminal, such as /dev/stdout, is written to directly.
Status WriteFile(const std::string& path, std::string_view contents);

}  // namespace greenroom
