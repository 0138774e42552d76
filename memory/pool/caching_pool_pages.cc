// How a CachingPool takes memory from its source, and gives it back.
#include <algorithm>

#include "memory/pool/caching_pool.h"

namespace greenroom {

CachingPool::Chunks::iterator CachingPool::NewRange(Bytes size) {
  if (pager_ == nullptr || Footprint(size) > pager_->range_size()) return chunks_.end();
  const Bytes width = pager_->range_size();
  std::byte* const range = pager_->Reserve(width);
  if (range == nullptr) return chunks_.end();
  segments_.emplace(range, width);
  unmapped_.Add({range, range + width.count()});
  return chunks_.emplace(range, Chunk{range, width, SizeClass::kLarge}).first;
}

CachingPool::Chunks::iterator CachingPool::NewSegment(const Request& request, SizeClass size_class,
                                                      Bytes size) {
  if (size == Bytes::Unlimited() || stats_.reserved + size > stats_.limit) return chunks_.end();
  // A large segment that went for room would come back at another address, and MappedLately could
  // not tell that the pool is going round in circles.
  if (size_class != SizeClass::kLarge) MakeRoom(request, size);
  std::byte* const segment = source_->Acquire(size);
  if (segment == nullptr) return chunks_.end();
  segments_.emplace(segment, size);
  CountReserved(size);
  return chunks_.emplace(segment, Chunk{segment, size, size_class}).first;
}

void CachingPool::CountReserved(Bytes size) {
  ++stats_.system_allocations;
  stats_.reserved += size;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
}

// The pages that the first `size` bytes of `chunk` touch.
AddressRange CachingPool::PagesUnder(Chunks::const_iterator chunk, Bytes size) const {
  std::byte* const segment = chunk->second.segment;
  const Bytes begin(chunk->first - segment);
  return {chunk->first - begin.count() % granularity_.count(),
          segment + (begin + size).RoundedUpTo(granularity_).count()};
}

// The pages that no other chunk touches. The range ends before it begins if there are none.
AddressRange CachingPool::PagesInside(Chunks::const_iterator chunk) const {
  std::byte* const segment = chunk->second.segment;
  const Bytes begin(chunk->first - segment);
  const std::uint64_t end = (begin + chunk->second.size).count();
  return {segment + begin.RoundedUpTo(granularity_).count(),
          segment + end - end % granularity_.count()};
}

bool CachingPool::MapPages(const Request& request, Chunks::const_iterator chunk) {
  const AddressRange pages = PagesUnder(chunk, chunk->second.size);
  const Bytes missing = unmapped_.SizeWithin(pages);
  if (missing.empty()) return true;
  if (stats_.reserved + missing > stats_.limit) return false;
  if (!MappedLately({chunk->first, chunk->first + chunk->second.size.count()})) {
    MakeRoom(request, missing);
  }
  return std::ranges::all_of(unmapped_.Within(pages), [&](const AddressRange& hole) {
    if (!pager_->Map(hole.begin, hole.size())) return false;
    unmapped_.Remove(hole);
    CountReserved(hole.size());
    return true;
  });
}

// Notes that `block` needs pages, and says whether it needed them a short cycle ago too.
bool CachingPool::MappedLately(AddressRange block) {
  while (!lately_mapped_.empty() && lately_mapped_.front().first + kShortCycle < requests_) {
    lately_mapped_.pop_front();
  }
  const bool again =
      std::ranges::any_of(lately_mapped_, [&](const auto& entry) { return entry.second == block; });
  lately_mapped_.emplace_back(requests_, block);
  return again;
}

// Unmaps as much of `size` as would take the pool beyond its slack.
void CachingPool::MakeRoom(const Request& request, Bytes size) {
  if (pager_ == nullptr || stats_.limit != Bytes::Unlimited()) return;
  const Bytes peak = std::max(stats_.peak_in_use, stats_.in_use + request.total);
  const Bytes allowed = peak + std::max(kSlack, Bytes(peak.count() / 12));
  const Bytes after = stats_.reserved + size;
  if (after > allowed) ReleaseIdlePages(std::min(size, after - allowed));
}

// The longest stretches go first, for the fewest calls, and from their ends, since a block is cut
// from the beginning of a chunk.
void CachingPool::ReleaseIdlePages(Bytes wanted) {
  std::vector<std::pair<AddressRange, Chunks::iterator>> idle;
  for (const FreeKey& key : available_) {
    const auto chunk = chunks_.find(std::get<std::byte*>(key));
    if (!chunk->second.free()) continue;
    for (const AddressRange& pages : unmapped_.Outside(PagesInside(chunk))) {
      idle.emplace_back(pages, chunk);
    }
  }
  std::ranges::stable_sort(idle, std::greater(),
                           [](const auto& entry) { return entry.first.size(); });

  for (auto [pages, chunk] : idle) {
    if (wanted.empty()) return;
    if (pages.size() == segments_.at(chunk->second.segment)) {
      ReleaseSegment(chunk);
    } else {
      if (wanted < pages.size()) pages.begin = pages.end - wanted.RoundedUpTo(granularity_).count();
      pager_->Unmap(pages.begin, pages.size());
      unmapped_.Add(pages);
      stats_.reserved -= pages.size();
    }
    wanted -= std::min(wanted, pages.size());
  }
}

// `chunk` is free, and is all of its segment.
void CachingPool::ReleaseSegment(Chunks::iterator chunk) {
  const AddressRange segment = {chunk->first, chunk->first + chunk->second.size.count()};
  available_.erase(KeyOf(chunk));
  chunks_.erase(chunk);
  segments_.erase(segment.begin);
  source_->Release(segment.begin, segment.size());
  stats_.reserved -= segment.size() - unmapped_.SizeWithin(segment);
  unmapped_.Remove(segment);
}

Bytes CachingPool::TrimLocked() {
  const Bytes before = stats_.reserved;
  for (auto next = segments_.begin(); next != segments_.end();) {
    const auto [segment, size] = *next++;
    const auto chunk = chunks_.find(segment);
    if (chunk->second.free() && chunk->second.size == size) ReleaseSegment(chunk);
  }
  if (pager_ != nullptr) ReleaseIdlePages(Bytes::Unlimited());
  lately_mapped_.clear();
  return before - stats_.reserved;
}

}  // namespace greenroom
