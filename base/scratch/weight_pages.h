// Memory for a model's large weights, which goes back to the system as soon as each is packed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.h"
#include "base/file.h"

namespace greenroom {

inline constexpr Bytes kHugePage = Bytes::MiB(2);
// Fewer weights than this stay in memory.
inline constexpr Bytes kLeastWorthAFile = Bytes::MiB(16);

// Lays blocks end to end in huge pages, which are several times quicker to fill than small ones.
// Each block is freed on its own, and may outlive this object. Not thread-safe.
class WeightPages {
 public:
  WeightPages() = default;
  WeightPages(const WeightPages&) = delete;
  WeightPages& operator=(const WeightPages&) = delete;
  ~WeightPages() { ReleaseSpare(); }

  // Null if the system gives no addresses. `expected` is a guess at all the blocks' sizes together.
  std::shared_ptr<void> Allocate(Bytes size, Bytes expected);
  // Gives up the addresses after the last block, lest filling it takes a huge page more.
  void ReleaseSpare();

 private:
  std::byte* next_ = nullptr;
  std::byte* end_ = nullptr;
};

// The size of the block of WeightPages that `storage` owns, or 0 if it owns none or it has moved to
// a file.
Bytes MovableSize(const std::shared_ptr<void>& storage);

// Moves such blocks to one nameless file in `folder`. They keep their addresses and contents, and
// other threads may read them meanwhile, but they leave the resident memory. After an error, some
// have stayed as they were. Nothing may write to them any more.
Status MoveToFile(std::span<const std::shared_ptr<void>> blocks, const std::string& folder);

// Takes a block that has moved out of the resident memory again, after it was read.
void DropIfMoved(const std::shared_ptr<void>& storage);

// A read-only mapping of a part of `file`, or null if it cannot be mapped. Reading it raises SIGBUS
// if the file has been shortened meanwhile.
std::shared_ptr<void> MapWeight(const InputFile& file, std::uint64_t offset, Bytes size);

// Makes another mapping of a file, which nothing writes to any more, count as one of those.
std::shared_ptr<void> AsMappedWeight(std::shared_ptr<void> mapping, Bytes size);

// Whether `storage` came from either, or shares its ownership with what did.
bool IsMappedWeight(const std::shared_ptr<void>& storage);

// For such storage, of which little may ever be read: touching a row then maps few others.
void KeepInSmallPages(const std::shared_ptr<void>& mapped);

// For a range of `storage` that its holder will not read again. Takes the whole pages in it out of
// the resident memory if they are a file's, or if they are WeightPages that nobody else holds.
void DiscardPages(const std::shared_ptr<void>& storage, const void* data, Bytes size);

}  // namespace greenroom
