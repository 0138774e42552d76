#include "scheduler/memory/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "memory/plan/live_profile.h"

namespace greenroom {
namespace {

// The part of the search that `count` of `total` buffers get.
SearchLimits ShareOf(SearchLimits limits, size_t count, size_t total) {
  limits.work = limits.work / total * count;
  if (limits.time) *limits.time *= static_cast<double>(count) / static_cast<double>(total);
  return limits;
}

// For each moment, the last entry that was laid over it.
class Skyline {
 public:
  // Returns those that `entry` comes to lie on.
  ShortList<std::uint32_t> Cover(const LiveRange& range, std::uint32_t entry) {
    const auto end =
        tops_.emplace(range.upper, std::prev(tops_.upper_bound(range.upper))->second).first;
    const auto begin =
        tops_.emplace(range.lower, std::prev(tops_.upper_bound(range.lower))->second).first;
    ShortList<std::uint32_t> below;
    for (auto top = begin; top != end; ++top) {
      if (top->second != kGround) below.push_back(top->second);
    }
    tops_.erase(std::next(begin), end);
    begin->second = entry;
    return below;
  }

 private:
  static constexpr std::uint32_t kGround = 0xffffffff;
  std::map<size_t, std::uint32_t> tops_ = {{0, kGround}};
};

std::vector<size_t> FromTheBottom(const Placement& placement) {
  std::vector<size_t> order(placement.offsets.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return placement.offsets[i]; });
  return order;
}

// What is placed together, at one level: the buffers, with an invalid one for a pack.
struct Level {
  std::vector<LiveRange> ranges;
  std::vector<BufferId> buffers;
  Placement placement;
};

std::vector<Stacked> StackOf(const TaskGraph& graph, const Level& outer,
                             const std::map<size_t, const Level*>& packs) {
  std::vector<Stacked> stacked;
  const auto next = [&] { return static_cast<std::uint32_t>(stacked.size()); };
  Skyline skyline;
  for (const size_t i : FromTheBottom(outer.placement)) {
    const LiveRange& range = outer.ranges[i];
    if (const BufferId id = outer.buffers[i]; id.valid()) {
      stacked.push_back({id, range.size - graph.buffers[id].size, skyline.Cover(range, next())});
      continue;
    }
    const Level& pack = *packs.at(i);
    const std::uint32_t floor = next();
    stacked.push_back({.below = skyline.Cover(range, floor + pack.ranges.size() + 1)});
    Skyline inner;
    inner.Cover(range, floor);
    for (const size_t j : FromTheBottom(pack.placement))
      stacked.push_back({pack.buffers[j], {}, inner.Cover(pack.ranges[j], next())});
    stacked.push_back({{}, range.size - pack.placement.arena, inner.Cover(range, 0)});
  }
  return stacked;
}

}  // namespace

Bytes PeakInOrder(const TaskGraph& graph, const Schedule& schedule, const Sharing& sharing,
                  std::span<const BufferId> owners, Bytes alignment) {
  std::vector<LiveRange> ranges;
  ranges.reserve(owners.size());
  for (const BufferId id : owners) {
    ranges.push_back({sharing.uses[id].front(), sharing.uses[id].back() + 1,
                      std::max(graph.buffers[id].size, alignment).RoundedUpTo(alignment)});
  }
  return PeakLiveBytes(ranges, schedule.launches.size());
}

// Time is counted in launches. A use by a segment that later ones may overlap holds its buffer
// until the last of those is over. That would stop all reuse inside such a segment, so the buffers
// that stay within it are packed among themselves first, and the pack is placed as one buffer.
Placement PlanArena(const TaskGraph& graph, const Schedule& schedule, const HappensBefore& order,
                    const Sharing& sharing, std::span<const BufferId> owners, Bytes alignment,
                    Bytes gap, const SearchLimits& limits, std::vector<Stacked>& stacked) {
  struct Entry {
    SegmentId pack;
    size_t index;
  };
  const auto with_gap = [&](Bytes size) {
    return size.count() / 4 >= gap.count() ? size + gap : size;
  };
  std::vector<Entry> entries;
  IdVector<SegmentId, Level> inner(schedule.segments.size());
  Level outer;
  for (const BufferId id : owners) {
    const Uses& uses = sharing.uses[id];
    const SegmentId segment = order.SegmentOf(uses.front());
    const bool packed = order.Overlapped(segment) && segment == order.SegmentOf(uses.back());
    LiveRange range{uses.front(), uses.back() + 1, graph.buffers[id].size};
    for (size_t i = 0; !packed && i < uses.size(); ++i)
      range.upper = std::max(range.upper, order.Horizon(uses[i]));
    if (!packed && order.Overlapped(segment)) range.size = with_gap(range.size);
    Level& level = packed ? inner[segment] : outer;
    entries.push_back({packed ? segment : SegmentId(), level.ranges.size()});
    level.ranges.push_back(range);
    level.buffers.push_back(id);
  }

  std::map<size_t, const Level*> packs;
  IdVector<SegmentId, size_t> pack_index(inner.size());
  for (const SegmentId segment : inner.ids()) {
    Level& pack = inner[segment];
    if (pack.ranges.empty()) continue;
    SearchLimits share = ShareOf(limits, pack.ranges.size(), owners.size());
    share.capacity = {};
    pack.placement = PlanOffsets(pack.ranges, alignment, share);
    packs[pack_index[segment] = outer.ranges.size()] = &pack;
    const size_t begin = schedule.segments[segment].begin;
    outer.ranges.push_back({begin, order.Horizon(begin), with_gap(pack.placement.arena)});
    outer.buffers.emplace_back();
  }
  const Placement& top = outer.placement =
      PlanOffsets(outer.ranges, alignment, ShareOf(limits, outer.ranges.size(), owners.size()));
  if (graph.symbols != nullptr) stacked = StackOf(graph, outer, packs);
  Placement placement{.arena = top.arena,
                      .lower_bound = PeakInOrder(graph, schedule, sharing, owners, alignment)};
  for (const auto& [pack, index] : entries) {
    placement.offsets.push_back(pack.valid() ? top.offsets[pack_index[pack]] +
                                                   inner[pack].placement.offsets[index]
                                             : top.offsets[index]);
  }
  return placement;
}

}  // namespace greenroom
