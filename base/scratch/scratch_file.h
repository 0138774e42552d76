#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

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
  static Result<ScratchFile> Create(const std::string& folder, Bytes size);
  ScratchFile(ScratchFile&& other) noexcept
      : folder_(std::move(other.folder_)),
        descriptor_(std::exchange(other.descriptor_, -1)),
        size_(other.size_),
        mapping_(std::move(other.mapping_)) {}
  ScratchFile& operator=(ScratchFile&&) = delete;
  ~ScratchFile();

  Bytes size() const { return size_; }
  // It keeps the contents, but no descriptor, for as long as it is held.
  const std::shared_ptr<std::byte>& mapping() const { return mapping_; }

  Status Read(std::uint64_t offset, std::span<std::byte> to) const;
  Status Write(std::uint64_t offset, std::span<const std::byte> from) const;

 private:
  ScratchFile(std::string folder, int descriptor, Bytes size)
      : folder_(std::move(folder)), descriptor_(descriptor), size_(size) {}
  Status Outcome(std::string_view action, int error) const;

  std::string folder_;
  int descriptor_;
  Bytes size_;
  std::shared_ptr<std::byte> mapping_;
};

}  // namespace greenroom
