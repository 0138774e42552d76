#include "memory/caching_pool.h"

#include <algorithm>

#include "base/errors.h"

namespace greenroom {

CachingPool::CachingPool(std::unique_ptr<SegmentSource> source, Bytes limit)
    : source_(std::move(source)), alignment_(source_->alignment()), stats_{.limit = limit} {}

CachingPool::~CachingPool() {
  CollectPending(/*wait=*/true);
  for (const auto& [segment, size] : segments_) source_->Release(segment, size);
}

CachingPool::FreeKey CachingPool::KeyOf(Chunks::const_iterator chunk) {
  return {chunk->second.shelf, chunk->second.stream, chunk->second.size, chunk->first};
}

Bytes CachingPool::Rounded(Bytes size) const {
  return std::max(size, alignment_).RoundedUpTo(alignment_);
}

Bytes CachingPool::Footprint(Bytes size) const {
  return Rounded(size).RoundedUpTo(source_->granularity());
}

Status CachingPool::Allocate(std::span<const Bytes> sizes, Lifetime lifetime, StreamId stream,
                             std::span<Block> blocks) {
  const std::scoped_lock lock(mutex_);
  return AllocateLocked(sizes, lifetime, stream, blocks);
}

Status CachingPool::AllocateContiguous(std::span<const Bytes> sizes, Lifetime lifetime,
                                       StreamId stream, std::span<Block> blocks) {
  if (sizes.empty()) return {};
  Bytes total;
  for (const Bytes size : sizes) total += Rounded(size);
  const std::scoped_lock lock(mutex_);
  GR_TRY(AllocateLocked({&total, 1}, lifetime, stream, blocks.first(1)));
  auto chunk = chunks_.find(blocks[0].data);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto rest = Split(chunk, Rounded(sizes[i]));
    chunk->second.serial = ++last_serial_;
    blocks[i] = {chunk->first, chunk->second.size, last_serial_};
    chunk = rest;
  }
  return {};
}

Status CachingPool::AllocateLocked(std::span<const Bytes> sizes, Lifetime lifetime, StreamId stream,
                                   std::span<Block> blocks) {
  Bytes total;
  for (const Bytes size : sizes) total += Rounded(size);
  CollectPending(/*wait=*/false);
  bool granted = false;
  if (stats_.in_use + total <= stats_.limit) {
    granted = TryAllocate(sizes, lifetime, stream, /*exact=*/false, blocks);
    if (!granted) {
      CollectPending(/*wait=*/true);
      TrimLocked();
      granted = TryAllocate(sizes, lifetime, stream, /*exact=*/true, blocks);
    }
  }
  if (!granted) {
    GR_TRY(source_->health());
    return OutOfMemory("{} could not be allocated", total.ToString());
  }
  CountGrant(sizes.size(), total, lifetime);
  return {};
}

std::optional<Block> CachingPool::AllocateAtOnce(Bytes size) {
  const std::scoped_lock lock(mutex_);
  CollectPending(/*wait=*/false);
  Block block;
  if (!TryAllocate({&size, 1}, Lifetime::kTransient, {}, /*exact=*/false, {&block, 1})) return {};
  CountGrant(1, block.size, Lifetime::kTransient);
  return block;
}

void CachingPool::CountGrant(size_t blocks, Bytes total, Lifetime lifetime) {
  stats_.allocations += blocks;
  stats_.in_use += total;
  if (lifetime == Lifetime::kPersistent) stats_.persistent += total;
  stats_.peak_in_use = std::max(stats_.peak_in_use, stats_.in_use);
  stats_.peak_transient = std::max(stats_.peak_transient, stats_.in_use - stats_.persistent);
}

bool CachingPool::TryAllocate(std::span<const Bytes> sizes, Lifetime lifetime, StreamId stream,
                              bool exact, std::span<Block> blocks) {
  size_t granted = 0;
  for (; granted < sizes.size(); ++granted) {
    const Bytes size = Rounded(sizes[granted]);
    Shelf shelf = size <= kSmallBlockLimit ? Shelf::kSmall : Shelf::kLarge;
    if (lifetime == Lifetime::kPersistent) shelf = Shelf::kPersistent;
    auto chunk = BestFit(shelf, stream, size);
    if (chunk == chunks_.end()) {
      // Under a limit, slack in a shared segment could be what a later request lacks.
      const bool roomy = shelf == Shelf::kSmall && !exact && stats_.limit == Bytes::Unlimited();
      chunk = NewSegment(shelf, Footprint(roomy ? kSmallSegment : size));
    }
    if (chunk == chunks_.end()) break;
    chunk->second.serial = last_serial_ + 1;
    if (const auto rest = Split(chunk, size); rest != chunks_.end()) Shelve(rest);
    blocks[granted] = {chunk->first, size, ++last_serial_};
  }

  // A chunk that was behind an event keeps it until the whole request is certain.
  const bool whole = granted == sizes.size();
  for (Block& block : blocks.first(granted)) {
    const auto chunk = chunks_.find(block.data);
    if (whole) {
      chunk->second.stream = {};
      chunk->second.last_use = nullptr;
    } else {
      Shelve(chunk);
      block = {};
    }
  }
  return whole;
}

// Takes the chunk that it returns out of the lists.
CachingPool::Chunks::iterator CachingPool::BestFit(Shelf shelf, StreamId stream, Bytes size) {
  const auto smallest = [&](StreamId owner) {
    const auto found = available_.lower_bound({shelf, owner, size, nullptr});
    const bool fits = found != available_.end() && std::get<Shelf>(*found) == shelf &&
                      std::get<StreamId>(*found) == owner;
    return fits ? found : available_.end();
  };
  auto best = smallest(StreamId());
  if (const auto own = pending_.empty() ? best : smallest(stream); own != available_.end()) {
    if (best == available_.end() || std::get<Bytes>(*own) <= std::get<Bytes>(*best)) best = own;
  }
  if (best == available_.end()) return chunks_.end();
  const auto chunk = chunks_.find(std::get<std::byte*>(*best));
  // Weights would keep the rest of a former graph's segment from ever being released.
  if (shelf == Shelf::kPersistent && chunk->second.size > Footprint(size)) return chunks_.end();
  available_.erase(best);
  pending_.erase(chunk->first);
  return chunk;
}

CachingPool::Chunks::iterator CachingPool::NewSegment(Shelf shelf, Bytes size) {
  const bool allowed = size != Bytes::Unlimited() && stats_.reserved + size <= stats_.limit;
  std::byte* const segment = allowed ? source_->Acquire(size) : nullptr;
  if (segment == nullptr) return chunks_.end();
  segments_.emplace(segment, size);
  ++stats_.system_allocations;
  stats_.reserved += size;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
  return chunks_.emplace(segment, Chunk{segment, size, shelf}).first;
}

// Cuts `chunk` to `size`, and returns the rest if there is one.
CachingPool::Chunks::iterator CachingPool::Split(Chunks::iterator chunk, Bytes size) {
  if (chunk->second.size == size) return chunks_.end();
  Chunk rest = chunk->second;
  rest.size -= size;
  chunk->second.size = size;
  return chunks_.emplace_hint(std::next(chunk), chunk->first + size.count(), std::move(rest));
}

// Makes a chunk available, merged with its free neighbours unless it is behind an event.
void CachingPool::Shelve(Chunks::iterator chunk) {
  chunk->second.serial = 0;
  if (chunk->second.free()) {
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
  } else {
    pending_.insert(chunk->first);
  }
  available_.insert(KeyOf(chunk));
}

void CachingPool::CollectPending(bool wait) {
  std::erase_if(pending_, [&](std::byte* address) {
    const auto chunk = chunks_.find(address);
    // Work that failed is over too, so its error is not the pool's concern.
    if (wait) std::ignore = chunk->second.last_use->Wait();
    if (!wait && !chunk->second.last_use->IsComplete()) return false;
    available_.erase(KeyOf(chunk));
    chunk->second.stream = {};
    chunk->second.last_use = nullptr;
    Shelve(chunk);
    return true;
  });
}

Status CachingPool::Free(const Block& block, StreamId stream, std::shared_ptr<Event> last_use) {
  const std::scoped_lock lock(mutex_);
  const auto chunk = chunks_.find(block.data);
  if (chunk == chunks_.end() || block.serial == 0 || chunk->second.serial != block.serial) {
    return InvalidArgument("a block of {} was freed twice, or is not from this pool",
                           block.size.ToString());
  }
  if (last_use != nullptr && !stream.valid()) {
    return InvalidArgument("a block that is freed behind an event must name the event's stream");
  }
  stats_.in_use -= chunk->second.size;
  if (chunk->second.shelf == Shelf::kPersistent) stats_.persistent -= chunk->second.size;
  if (last_use != nullptr) {
    chunk->second.stream = stream;
    chunk->second.last_use = std::move(last_use);
  }
  Shelve(chunk);
  return {};
}

Bytes CachingPool::Trim() {
  const std::scoped_lock lock(mutex_);
  CollectPending(/*wait=*/false);
  return TrimLocked();
}

// Makes the whole pages inside each free chunk a segment of their own.
void CachingPool::IsolateIdlePages() {
  const Bytes page = source_->granularity();
  for (auto chunk = chunks_.begin(); chunk != chunks_.end(); ++chunk) {
    if (!chunk->second.free()) continue;
    const Bytes begin(chunk->first - chunk->second.segment);
    const Bytes head = begin.RoundedUpTo(page) - begin;
    if (head + page > chunk->second.size) continue;
    const Bytes pages((chunk->second.size - head).count() / page.count() * page.count());
    chunk = CutSegment(chunk, head);
    CutSegment(chunk, pages);
  }
}

// Starts a new segment `offset` into a free chunk, and returns the chunk that begins there.
CachingPool::Chunks::iterator CachingPool::CutSegment(Chunks::iterator chunk, Bytes offset) {
  std::byte* const segment = chunk->second.segment;
  std::byte* const cut = chunk->first + offset.count();
  if (!offset.empty() && offset < chunk->second.size) {
    available_.erase(KeyOf(chunk));
    available_.insert(KeyOf(Split(chunk, offset)));
    available_.insert(KeyOf(chunk));
  }
  const auto first = chunks_.lower_bound(cut);
  const Bytes kept(cut - segment);
  Bytes& size = segments_.at(segment);
  if (kept.empty() || kept == size) return first;
  segments_.emplace(cut, size - kept);
  size = kept;
  for (auto next = first; next != chunks_.end() && next->second.segment == segment; ++next) {
    next->second.segment = cut;
  }
  return first;
}

Bytes CachingPool::TrimLocked() {
  if (source_->divisible()) IsolateIdlePages();
  Bytes released;
  std::erase_if(segments_, [&](const auto& segment) {
    const auto chunk = chunks_.find(segment.first);
    if (!chunk->second.free() || chunk->second.size != segment.second) return false;
    available_.erase(KeyOf(chunk));
    chunks_.erase(chunk);
    source_->Release(segment.first, segment.second);
    released += segment.second;
    return true;
  });
  stats_.reserved -= released;
  return released;
}

MemoryStats CachingPool::stats() const {
  const std::scoped_lock lock(mutex_);
  MemoryStats stats = stats_;
  for (const FreeKey& key : available_) {
    stats.largest_hole = std::max(stats.largest_hole, std::get<Bytes>(key));
  }
  return stats;
}

}  // namespace greenroom
