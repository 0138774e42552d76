#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "memory/pool/address_set.h"
#include "memory/pool/allocator.h"
#include "memory/pool/segment_source.h"

namespace greenroom {

// Hands out device memory from cached segments, best fit first, splitting and merging blocks.
//
// Small, large and persistent blocks come from separate segments, so that a block which is small or
// stays for long never pins a large segment. Its MemoryManagerActor makes every planned request of
// a run. The lock is for compilation, statistics, copies of inputs, and the outputs that callers
// free on their own threads.
//
// If the source has a Pager and there is no limit, large blocks share one wide range of addresses,
// whose pages are mapped as blocks reach them, so that all free neighbours merge. The pool then
// stays within a twelfth (at least kSlack) of the most that was ever in use, by unmapping idle
// pages before it maps others. It goes beyond that for a short cycle of requests, which would
// otherwise move the same pages to and fro in every step.
class CachingPool : public Allocator {
 public:
  static constexpr Bytes kSmallBlockLimit = Bytes::KiB(256);
  static constexpr Bytes kSmallSegment = Bytes::MiB(1);
  static constexpr Bytes kSlack = Bytes::MiB(8);
  static constexpr std::uint64_t kShortCycle = 32;  // Requests.

  CachingPool(std::unique_ptr<SegmentSource> source, Bytes limit);
  CachingPool(const CachingPool&) = delete;
  CachingPool& operator=(const CachingPool&) = delete;
  ~CachingPool() override;

  // Before it fails, it releases idle segments (and idle pages, if the source has a Pager), and
  // tries again with segments of exactly the sizes asked for.
  Status Allocate(std::span<const Bytes> sizes, Lifetime lifetime,
                  std::span<Block> blocks) override;
  Status AllocateContiguous(std::span<const Bytes> sizes, Lifetime lifetime,
                            std::span<Block> blocks) override;
  // One transient block, if there is room without releasing a segment.
  std::optional<Block> AllocateAtOnce(Bytes size);
  Status Free(const Block& block) override;
  Bytes Trim() override;
  Bytes Footprint(Bytes size) const override;
  MemoryStats stats() const override;
  // The recorder first hears of the blocks that are live.
  void Record(const std::shared_ptr<AllocationRecorder>& recorder) override;

 private:
  enum class SizeClass : std::uint8_t { kSmall, kLarge, kPersistent };

  // A stretch of a segment, in use or free.
  struct Chunk {
    std::byte* segment;
    Bytes size;
    SizeClass size_class;
    std::uint64_t serial = 0;  // Zero unless it is in use.

    bool free() const { return serial == 0; }
  };
  using Chunks = std::map<std::byte*, Chunk>;
  using FreeKey = std::tuple<SizeClass, Bytes, std::byte*>;

  struct Request {
    std::span<const Bytes> sizes;
    Lifetime lifetime;
    Bytes total;
    bool exact = false;  // Memory is short: no block may cost more than its footprint.
  };

  static FreeKey KeyOf(Chunks::const_iterator chunk);
  Bytes Rounded(Bytes size) const;
  Status AllocateLocked(std::span<const Bytes> sizes, Lifetime lifetime, std::span<Block> blocks);
  Request MakeRequest(std::span<const Bytes> sizes, Lifetime lifetime) const;
  void CountGrant(const Request& request);
  void RecordGrant(const Block& block, Bytes size, Lifetime lifetime);
  bool TryAllocate(const Request& request, std::span<Block> blocks);
  Chunks::iterator Take(const Request& request, Bytes size);
  Chunks::iterator BestFit(const Request& request, SizeClass size_class, Bytes size);
  Chunks::iterator Split(Chunks::iterator chunk, Bytes size);
  void MakeAvailable(Chunks::iterator chunk);

  // Taking memory from the source and giving it back: caching_pool_pages.cc.
  Chunks::iterator NewRange(Bytes size);
  Chunks::iterator NewSegment(const Request& request, SizeClass size_class, Bytes size);
  AddressRange PagesUnder(Chunks::const_iterator chunk, Bytes size) const;
  AddressRange PagesInside(Chunks::const_iterator chunk) const;
  bool MapPages(const Request& request, Chunks::const_iterator chunk);
  bool MappedLately(AddressRange block);
  void CountReserved(Bytes size);
  void MakeRoom(const Request& request, Bytes size);
  void ReleaseIdlePages(Bytes wanted);
  void ReleaseSegment(Chunks::iterator chunk);
  Bytes TrimLocked();

  const std::unique_ptr<SegmentSource> source_;
  Pager* const pager_;
  const Bytes alignment_;
  const Bytes granularity_;
  mutable std::mutex mutex_;
  Chunks chunks_;
  std::set<FreeKey> available_;
  std::map<std::byte*, Bytes> segments_;
  AddressSet unmapped_;  // The pages of segments that have no memory behind them.
  std::deque<std::pair<std::uint64_t, AddressRange>> lately_mapped_;  // Blocks, by request.
  std::uint64_t requests_ = 0;
  std::uint64_t last_serial_ = 0;
  std::shared_ptr<AllocationRecorder> recorder_;
  MemoryStats stats_;
};

}  // namespace greenroom
