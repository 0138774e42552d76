#pragma once

#include <map>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "memory/allocator.h"
#include "memory/segment_source.h"

namespace greenroom {

// Hands out device memory from cached segments, best fit first, splitting and merging blocks.
//
// Small, large and persistent blocks come from separate segments, so that a block which is small or
// stays for long never pins a large segment. Its MemoryManagerActor makes every request of a run;
// the lock is for compilation, statistics and the outputs that callers free on their own threads.
class CachingPool : public Allocator {
 public:
  static constexpr Bytes kSmallBlockLimit = Bytes::KiB(256);
  static constexpr Bytes kSmallSegment = Bytes::MiB(1);

  CachingPool(std::unique_ptr<SegmentSource> source, Bytes limit);
  CachingPool(const CachingPool&) = delete;
  CachingPool& operator=(const CachingPool&) = delete;
  ~CachingPool() override;

  // Before it fails, it waits for the frees that are behind events, releases idle segments (and
  // idle pages, if the source is divisible), and tries again with segments of exactly the sizes
  // asked for.
  Status Allocate(std::span<const Bytes> sizes, Lifetime lifetime, StreamId stream,
                  std::span<Block> blocks) override;
  // As Allocate, with each block starting where the last one ends. They are freed one by one.
  Status AllocateContiguous(std::span<const Bytes> sizes, Lifetime lifetime, StreamId stream,
                            std::span<Block> blocks);
  // One transient block, if there is room without waiting for a free or releasing a segment.
  std::optional<Block> AllocateAtOnce(Bytes size);
  using Allocator::Free;
  Status Free(const Block& block, StreamId stream, std::shared_ptr<Event> last_use) override;
  Bytes Trim() override;
  Bytes Footprint(Bytes size) const override;
  MemoryStats stats() const override;

 private:
  enum class Shelf : std::uint8_t { kSmall, kLarge, kPersistent };

  // A stretch of a segment: in use, free, or freed behind an event.
  struct Chunk {
    std::byte* segment;
    Bytes size;
    Shelf shelf;
    std::uint64_t serial = 0;  // Zero unless it is in use.
    StreamId stream;           // The only stream that may have it, while `last_use` is set.
    std::shared_ptr<Event> last_use;

    bool free() const { return serial == 0 && last_use == nullptr; }
  };
  using Chunks = std::pmr::map<std::byte*, Chunk>;
  // The stream is invalid for the chunks that any stream may have.
  using FreeKey = std::tuple<Shelf, StreamId, Bytes, std::byte*>;

  static FreeKey KeyOf(Chunks::const_iterator chunk);
  Bytes Rounded(Bytes size) const;
  Status AllocateLocked(std::span<const Bytes> sizes, Lifetime lifetime, StreamId stream,
                        std::span<Block> blocks);
  void CountGrant(size_t blocks, Bytes total, Lifetime lifetime);
  bool TryAllocate(std::span<const Bytes> sizes, Lifetime lifetime, StreamId stream, bool exact,
                   std::span<Block> blocks);
  Chunks::iterator BestFit(Shelf shelf, StreamId stream, Bytes size);
  Chunks::iterator NewSegment(Shelf shelf, Bytes size);
  Chunks::iterator Split(Chunks::iterator chunk, Bytes size);
  void Shelve(Chunks::iterator chunk);
  void CollectPending(bool wait);
  void IsolateIdlePages();
  Chunks::iterator CutSegment(Chunks::iterator chunk, Bytes offset);
  Bytes TrimLocked();

  const std::unique_ptr<SegmentSource> source_;
  const Bytes alignment_;
  mutable std::mutex mutex_;
  std::pmr::unsynchronized_pool_resource nodes_;
  Chunks chunks_{&nodes_};
  std::pmr::set<FreeKey> available_{&nodes_};
  std::set<std::byte*> pending_;
  std::map<std::byte*, Bytes> segments_;
  std::uint64_t last_serial_ = 0;
  MemoryStats stats_;
};

}  // namespace greenroom
