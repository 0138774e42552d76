#include "scheduler/memory/arena.h"

#include <algorithm>

#include "memory/plan/live_profile.h"

namespace greenroom {
namespace {

// The part of the search that `count` of `total` buffers get.
SearchLimits ShareOf(SearchLimits limits, size_t count, size_t total) {
  limits.work = limits.work / total * count;
  if (limits.time) *limits.time *= static_cast<double>(count) / static_cast<double>(total);
  return limits;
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
                    Bytes gap, const SearchLimits& limits) {
  struct Entry {
    SegmentId pack;
    size_t index;
  };
  const auto with_gap = [&](Bytes size) {
    return size.count() / 4 >= gap.count() ? size + gap : size;
  };
  std::vector<Entry> entries;
  IdVector<SegmentId, std::vector<LiveRange>> inner(schedule.segments.size());
  std::vector<LiveRange> outer;
  for (const BufferId id : owners) {
    const Uses& uses = sharing.uses[id];
    const SegmentId segment = order.SegmentOf(uses.front());
    const bool packed = order.Overlapped(segment) && segment == order.SegmentOf(uses.back());
    LiveRange range{uses.front(), uses.back() + 1, graph.buffers[id].size};
    for (size_t i = 0; !packed && i < uses.size(); ++i)
      range.upper = std::max(range.upper, order.Horizon(uses[i]));
    if (!packed && order.Overlapped(segment)) range.size = with_gap(range.size);
    std::vector<LiveRange>& level = packed ? inner[segment] : outer;
    entries.push_back({packed ? segment : SegmentId(), level.size()});
    level.push_back(range);
  }

  IdVector<SegmentId, Placement> packs(inner.size());
  IdVector<SegmentId, size_t> pack_index(inner.size());
  for (const SegmentId segment : inner.ids()) {
    if (inner[segment].empty()) continue;
    SearchLimits share = ShareOf(limits, inner[segment].size(), owners.size());
    share.capacity = {};
    packs[segment] = PlanOffsets(inner[segment], alignment, share);
    pack_index[segment] = outer.size();
    const size_t begin = schedule.segments[segment].begin;
    outer.push_back({begin, order.Horizon(begin), with_gap(packs[segment].arena)});
  }
  const Placement top = PlanOffsets(outer, alignment, ShareOf(limits, outer.size(), owners.size()));
  Placement placement{.arena = top.arena,
                      .lower_bound = PeakInOrder(graph, schedule, sharing, owners, alignment)};
  for (const auto& [pack, index] : entries) {
    placement.offsets.push_back(pack.valid()
                                    ? top.offsets[pack_index[pack]] + packs[pack].offsets[index]
                                    : top.offsets[index]);
  }
  return placement;
}

}  // namespace greenroom
