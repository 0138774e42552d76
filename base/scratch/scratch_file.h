#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.h"
#include "base/status.h"

namespace greenroom {

// A file of a fixed size that has no name, so nobody else can open it and it goes with the process,
// however that ends. Its blocks are reserved on the disk from the start.
//
// It is mapped, but Read and Write go through the descriptor: they add nothing to the resident
// memory, and a fault of the disk is an error instead of a signal. Thread-safe.
class ScratchFile {
 public:
  enum class Access : std::uint8_t { kBulk, kScattered };

  // It creates `folder`, with its parents, if that is missing.
  static Result<ScratchFile> Create(const std::string& folder, Bytes size,
                                    Access access = Access::kBulk);
  ScratchFile(ScratchFile&& other) noexcept;
  ScratchFile& operator=(ScratchFile&&) = delete;
  ~ScratchFile();

  Bytes size() const;
  // It keeps the contents, but no descriptor, for as long as it is held.
  const std::shared_ptr<std::byte>& mapping() const;

  Status Read(std::uint64_t offset, std::span<std::byte> to) const;
  // Reads the `size` bytes at each offset into `to`, end to end. Those that the system has evicted
  // come from the disk at the same time.
  Status ReadScattered(std::span<const std::uint64_t> offsets, size_t size,
                       std::span<std::byte> to) const;
  Status Write(std::uint64_t offset, std::span<const std::byte> from) const;

  // Writes the whole pages `pages` at `offset`, a multiple of the page size, and then maps the file
  // in their place. Their contents stay, but are resident only while they are read. Nothing may
  // write to them, or to that part of the file, from then on.
  Status TakeOver(std::uint64_t offset, std::span<std::byte> pages) const;

  // For a file that is reached through its mapping at `address`, if there is one. The pages that
  // are touched then soon leave the resident memory again. And it behaves as ordinary memory does
  // in a fork: neither process sees what the other writes afterwards. The child keeps the file, and
  // the parent's next Read or Write first copies it to a new one.
  static void Lend(const void* address);

 private:
  class State;
  explicit ScratchFile(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// The folder for a file that is worth making only if the disk keeps room for others:
// `swap_directory`, or else $TMPDIR or /var/tmp.
Result<std::string> FolderWithRoom(const std::string& swap_directory, Bytes size);

}  // namespace greenroom
