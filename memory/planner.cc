#include "memory/planner.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

namespace greenroom {
namespace {

template <class Key>
std::vector<size_t> IndicesSortedBy(size_t count, const Key& key) {
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(indices, {}, [&](size_t i) { return std::pair(key(i), i); });
  return indices;
}

// Best fit in an address range that grows at its end.
class Heap {
 public:
  Bytes end() const { return end_; }

  Bytes Take(Bytes size) {
    Bytes offset = end_;
    if (const auto fit = by_size_.lower_bound({size, Bytes()}); fit != by_size_.end()) {
      const Bytes hole = fit->first;
      offset = fit->second;
      Remove(offset);
      if (hole > size) Give(offset + size, hole - size);
    } else if (!holes_.empty() && holes_.rbegin()->first + holes_.rbegin()->second == end_) {
      offset = holes_.rbegin()->first;
      Remove(offset);
    }
    end_ = std::max(end_, offset + size);
    return offset;
  }

  void Give(Bytes offset, Bytes size) {
    if (holes_.contains(offset + size)) size += Remove(offset + size);
    if (auto before = holes_.lower_bound(offset); before != holes_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        size += Remove(offset);
      }
    }
    holes_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

 private:
  Bytes Remove(Bytes offset) {
    const Bytes size = holes_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::map<Bytes, Bytes> holes_;
  std::set<std::pair<Bytes, Bytes>> by_size_;
  Bytes end_;
};

// Allocates and frees in the order of time. It takes n log n however many buffers are live.
Placement PlaceInTimeOrder(std::span<const LiveRange> buffers, const std::vector<size_t>& births) {
  const auto deaths = IndicesSortedBy(buffers.size(), [&](size_t i) { return buffers[i].upper; });
  Placement placement{std::vector<Bytes>(buffers.size())};
  Heap heap;
  Bytes live;
  auto dying = deaths.begin();
  for (const size_t born : births) {
    for (; buffers[*dying].upper <= buffers[born].lower; ++dying) {
      heap.Give(placement.offsets[*dying], buffers[*dying].size);
      live -= buffers[*dying].size;
    }
    placement.offsets[born] = heap.Take(buffers[born].size);
    live += buffers[born].size;
    placement.lower_bound = std::max(placement.lower_bound, live);
  }
  placement.arena = heap.end();
  return placement;
}

// For each buffer, those that are live with it; nothing if there are too many pairs to list.
std::optional<std::vector<std::vector<size_t>>> Conflicts(std::span<const LiveRange> buffers,
                                                          const std::vector<size_t>& births) {
  constexpr size_t kMostPairs = 4'000'000;
  std::vector<std::vector<size_t>> conflicts(buffers.size());
  size_t pairs = 0;
  for (auto first = births.begin(); first != births.end(); ++first) {
    for (auto second = first + 1;
         second != births.end() && buffers[*second].lower < buffers[*first].upper; ++second) {
      if (++pairs > kMostPairs) return std::nullopt;
      conflicts[*first].push_back(*second);
      conflicts[*second].push_back(*first);
    }
  }
  return conflicts;
}

// The largest buffers first, each at the lowest offset that is free for its whole life.
Placement PlaceBySize(std::span<const LiveRange> buffers,
                      const std::vector<std::vector<size_t>>& conflicts) {
  Placement placement{std::vector<Bytes>(buffers.size(), Bytes::Unlimited())};
  std::vector<std::pair<Bytes, Bytes>> taken;
  for (const size_t i :
       IndicesSortedBy(buffers.size(), [&](size_t j) { return ~buffers[j].size.count(); })) {
    taken.clear();
    for (const size_t other : conflicts[i]) {
      const Bytes start = placement.offsets[other];
      if (start != Bytes::Unlimited()) taken.emplace_back(start, start + buffers[other].size);
    }
    std::ranges::sort(taken);
    Bytes offset;
    for (const auto& [start, end] : taken) {
      if (offset + buffers[i].size <= start) break;
      offset = std::max(offset, end);
    }
    placement.offsets[i] = offset;
    placement.arena = std::max(placement.arena, offset + buffers[i].size);
  }
  return placement;
}

}  // namespace

Placement PlanOffsets(std::span<const LiveRange> buffers, Bytes alignment,
                      const SearchLimits& /*limits*/) {
  std::vector<LiveRange> padded(buffers.begin(), buffers.end());
  Bytes total;
  for (LiveRange& buffer : padded) {
    buffer.size = std::max(buffer.size, alignment).RoundedUpTo(alignment);
    buffer.upper = std::max(buffer.upper, buffer.lower + 1);
    total += buffer.size;
  }
  if (total == Bytes::Unlimited()) return {std::vector<Bytes>(buffers.size()), total, total};

  const auto births = IndicesSortedBy(padded.size(), [&](size_t i) { return padded[i].lower; });
  Placement best = PlaceInTimeOrder(padded, births);
  if (best.arena == best.lower_bound) return best;
  if (const auto conflicts = Conflicts(padded, births)) {
    Placement by_size = PlaceBySize(padded, *conflicts);
    by_size.lower_bound = best.lower_bound;
    if (by_size.arena < best.arena) return by_size;
  }
  return best;
}

}  // namespace greenroom
