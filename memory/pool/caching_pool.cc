#include "memory/pool/caching_pool.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "memory/pool/allocation_trace.h"

namespace greenroom {

CachingPool::CachingPool(std::unique_ptr<SegmentSource> source, Bytes limit)
    : source_(std::move(source)),
      pager_(source_->pager()),
      alignment_(source_->alignment()),
      granularity_(source_->granularity()),
      stats_{.limit = limit} {}

CachingPool::~CachingPool() {
  for (const auto& [segment, size] : segments_) source_->Release(segment, size);
}

CachingPool::FreeKey CachingPool::KeyOf(Chunks::const_iterator chunk) {
  return {chunk->second.size_class, chunk->second.size, chunk->first};
}

Bytes CachingPool::Rounded(Bytes size) const {
  return std::max(size, alignment_).RoundedUpTo(alignment_);
}

Bytes CachingPool::Footprint(Bytes size) const { return Rounded(size).RoundedUpTo(granularity_); }

Status CachingPool::Allocate(std::span<const Bytes> sizes, Lifetime lifetime,
                             std::span<Block> blocks) {
  const std::scoped_lock lock(mutex_);
  GR_TRY(AllocateLocked(sizes, lifetime, blocks));
  for (size_t i = 0; i < sizes.size(); ++i) RecordGrant(blocks[i], sizes[i], lifetime);
  return {};
}

Status CachingPool::AllocateContiguous(std::span<const Bytes> sizes, Lifetime lifetime,
                                       std::span<Block> blocks) {
  if (sizes.empty()) return {};
  Bytes total;
  for (const Bytes size : sizes) total += Rounded(size);
  const std::scoped_lock lock(mutex_);
  GR_TRY(AllocateLocked({&total, 1}, lifetime, blocks.first(1)));
  auto chunk = chunks_.find(blocks[0].data);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto rest = Split(chunk, Rounded(sizes[i]));
    chunk->second.serial = ++last_serial_;
    blocks[i] = {chunk->first, chunk->second.size, last_serial_};
    RecordGrant(blocks[i], sizes[i], lifetime);
    chunk = rest;
  }
  return {};
}

Status CachingPool::AllocateLocked(std::span<const Bytes> sizes, Lifetime lifetime,
                                   std::span<Block> blocks) {
  Request request = MakeRequest(sizes, lifetime);
  bool granted = false;
  if (stats_.in_use + request.total <= stats_.limit) {
    granted = TryAllocate(request, blocks);
    if (!granted) {
      TrimLocked();
      request.exact = true;
      granted = TryAllocate(request, blocks);
    }
  }
  if (!granted) {
    GR_TRY(source_->health());
    const bool had_room = stats_.reserved + Footprint(request.total) <= stats_.limit;
    return OutOfMemory("{} could not be allocated: {}", request.total.ToString(),
                       had_room ? "the allocator under the pool refused" : "the budget is spent");
  }
  CountGrant(request);
  return {};
}

std::optional<Block> CachingPool::AllocateAtOnce(Bytes size) {
  const std::scoped_lock lock(mutex_);
  const Request request = MakeRequest({&size, 1}, Lifetime::kTransient);
  Block block;
  if (!TryAllocate(request, {&block, 1})) return {};
  CountGrant(request);
  RecordGrant(block, size, Lifetime::kTransient);
  return block;
}

CachingPool::Request CachingPool::MakeRequest(std::span<const Bytes> sizes,
                                              Lifetime lifetime) const {
  Bytes total;
  for (const Bytes size : sizes) total += Rounded(size);
  return {sizes, lifetime, total};
}

void CachingPool::CountGrant(const Request& request) {
  ++requests_;
  stats_.allocations += request.sizes.size();
  stats_.in_use += request.total;
  if (request.lifetime == Lifetime::kPersistent) stats_.persistent += request.total;
  stats_.peak_in_use = std::max(stats_.peak_in_use, stats_.in_use);
  stats_.peak_transient = std::max(stats_.peak_transient, stats_.in_use - stats_.persistent);
}

void CachingPool::RecordGrant(const Block& block, Bytes size, Lifetime lifetime) {
  if (recorder_ == nullptr) return;
  recorder_->Add({AllocationEvent::Kind::kAllocate, lifetime, block.serial, size});
}

void CachingPool::Record(const std::shared_ptr<AllocationRecorder>& recorder) {
  const std::scoped_lock lock(mutex_);
  recorder_ = recorder;
  for (const auto& [address, chunk] : chunks_) {
    if (chunk.serial == 0) continue;
    RecordGrant(
        {address, chunk.size, chunk.serial}, chunk.size,
        chunk.size_class == SizeClass::kPersistent ? Lifetime::kPersistent : Lifetime::kTransient);
  }
}

bool CachingPool::TryAllocate(const Request& request, std::span<Block> blocks) {
  size_t granted = 0;
  for (; granted < request.sizes.size(); ++granted) {
    const auto chunk = Take(request, Rounded(request.sizes[granted]));
    if (chunk == chunks_.end()) break;
    blocks[granted] = {chunk->first, chunk->second.size, chunk->second.serial};
  }

  if (granted == request.sizes.size()) return true;
  for (Block& block : blocks.first(granted))
    MakeAvailable(chunks_.find(std::exchange(block, {}).data));
  return false;
}

// A chunk of `size` that is now in use, with memory behind it.
CachingPool::Chunks::iterator CachingPool::Take(const Request& request, Bytes size) {
  SizeClass size_class = size <= kSmallBlockLimit ? SizeClass::kSmall : SizeClass::kLarge;
  if (request.lifetime == Lifetime::kPersistent) size_class = SizeClass::kPersistent;
  // Under a limit, slack in a shared segment could be what a later request lacks.
  const bool roomy = !request.exact && stats_.limit == Bytes::Unlimited();
  auto chunk = BestFit(request, size_class, size);
  if (chunk == chunks_.end() && roomy && size_class == SizeClass::kLarge) chunk = NewRange(size);
  if (chunk == chunks_.end()) {
    const Bytes wanted = roomy && size_class == SizeClass::kSmall ? kSmallSegment : size;
    chunk = NewSegment(request, size_class, Footprint(wanted));
  }
  if (chunk == chunks_.end()) return chunk;

  const auto rest = Split(chunk, size);
  chunk->second.serial = ++last_serial_;
  if (rest != chunks_.end()) MakeAvailable(rest);
  if (unmapped_.empty() || MapPages(request, chunk)) return chunk;
  MakeAvailable(chunk);
  return chunks_.end();
}

// Takes the chunk that it returns out of the lists.
CachingPool::Chunks::iterator CachingPool::BestFit(const Request& request, SizeClass size_class,
                                                   Bytes size) {
  const auto best = available_.lower_bound({size_class, size, nullptr});
  if (best == available_.end() || std::get<SizeClass>(*best) != size_class) return chunks_.end();
  const auto chunk = chunks_.find(std::get<std::byte*>(*best));
  // Weights would keep the rest of a former graph's segment from ever being released.
  if (size_class == SizeClass::kPersistent && chunk->second.size > Footprint(size))
    return chunks_.end();
  if (request.exact && unmapped_.SizeWithin(PagesUnder(chunk, size)) > Footprint(size)) {
    return chunks_.end();
  }
  available_.erase(best);
  return chunk;
}

// Cuts `chunk` to `size`, and returns the rest if there is one.
CachingPool::Chunks::iterator CachingPool::Split(Chunks::iterator chunk, Bytes size) {
  if (chunk->second.size == size) return chunks_.end();
  Chunk rest = chunk->second;
  rest.size -= size;
  chunk->second.size = size;
  return chunks_.emplace_hint(std::next(chunk), chunk->first + size.count(), rest);
}

// Makes a chunk available, merged with its free neighbours.
void CachingPool::MakeAvailable(Chunks::iterator chunk) {
  chunk->second.serial = 0;
  const auto mergeable = [&](Chunks::iterator other) {
    return other->second.segment == chunk->second.segment && other->second.free() &&
           available_.erase(KeyOf(other)) > 0;
  };
  if (const auto next = std::next(chunk); next != chunks_.end() && mergeable(next)) {
    chunk->second.size += next->second.size;
    chunks_.erase(next);
  }
  if (chunk != chunks_.begin() && mergeable(std::prev(chunk))) {
    std::prev(chunk)->second.size += chunk->second.size;
    chunk = std::prev(chunks_.erase(chunk));
  }
  available_.insert(KeyOf(chunk));
}

Status CachingPool::Free(const Block& block) {
  const std::scoped_lock lock(mutex_);
  const auto chunk = chunks_.find(block.data);
  if (chunk == chunks_.end() || block.serial == 0 || chunk->second.serial != block.serial) {
    return InvalidArgument("a block of {} was freed twice, or is not from this pool",
                           block.size.ToString());
  }
  if (recorder_ != nullptr) {
    recorder_->Add({.kind = AllocationEvent::Kind::kFree, .block = block.serial});
  }
  stats_.in_use -= chunk->second.size;
  if (chunk->second.size_class == SizeClass::kPersistent) stats_.persistent -= chunk->second.size;
  MakeAvailable(chunk);
  return {};
}

Bytes CachingPool::Trim() {
  const std::scoped_lock lock(mutex_);
  return TrimLocked();
}

MemoryStats CachingPool::stats() const {
  const std::scoped_lock lock(mutex_);
  MemoryStats stats = stats_;
  for (const FreeKey& key : available_) {
    std::byte* const begin = std::get<std::byte*>(key);
    for (const AddressRange& hole :
         unmapped_.Outside({begin, begin + std::get<Bytes>(key).count()})) {
      stats.largest_hole = std::max(stats.largest_hole, hole.size());
    }
  }
  return stats;
}

}  // namespace greenroom
