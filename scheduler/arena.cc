#include "scheduler/arena.h"

#include <algorithm>

#include "memory/plan_verifier.h"

namespace greenroom {
namespace {

// For each segment, one past the last segment that might overlap it in time. Every segment from
// there on waits for it.
std::vector<size_t> Horizons(const Schedule& schedule) {
  const size_t streams = schedule.streams.size();
  // For each stream, one past its latest segment that is over when this one is.
  std::vector<std::vector<size_t>> clocks;
  std::vector<std::vector<size_t>> on_stream(streams);
  for (const Segment& segment : schedule.segments) {
    std::vector<size_t> clock(streams);
    for (const SegmentId before : segment.predecessors) {
      std::ranges::transform(clock, clocks[before.index()], clock.begin(), std::ranges::max);
    }
    on_stream[segment.stream.index()].push_back(clocks.size());
    clock[segment.stream.index()] = clocks.size() + 1;
    clocks.push_back(std::move(clock));
  }
  std::vector<size_t> horizons;
  for (const Segment& segment : schedule.segments) {
    const size_t self = horizons.size();
    size_t horizon = self + 1;
    for (const std::vector<size_t>& others : on_stream) {
      const auto first_after = std::ranges::partition_point(
          others, [&](size_t other) { return clocks[other][segment.stream.index()] <= self; });
      if (first_after != others.begin()) horizon = std::max(horizon, *std::prev(first_after) + 1);
    }
    horizons.push_back(horizon);
  }
  return horizons;
}

// Time is counted in launches. A use by a segment that later ones may overlap holds its buffer
// until the last of those is over. That would stop all reuse inside such a segment, so the buffers
// that stay within it are packed among themselves first, and the pack is placed as one buffer.
Placement Place(const TaskGraph& graph, const Schedule& schedule, const BufferUses& uses,
                std::span<const BufferId> buffers, Bytes alignment) {
  const std::vector<size_t> horizons = Horizons(schedule);
  const auto segment_of = [&](size_t launch) -> size_t {
    return std::ranges::upper_bound(schedule.segments, launch, {}, &Segment::end) -
           schedule.segments.begin();
  };
  const auto overlapped = [&](size_t segment) { return horizons[segment] > segment + 1; };
  const auto held_until = [&](size_t use) {
    const size_t segment = segment_of(use);
    return overlapped(segment) ? schedule.segments[SegmentId(horizons[segment] - 1)].end : use + 1;
  };
  struct Home {
    bool packed;
    size_t segment;
    size_t index;
  };
  std::vector<Home> homes;
  std::vector<std::vector<LiveRange>> inner(schedule.segments.size());
  std::vector<LiveRange> outer;
  for (const BufferId id : buffers) {
    const size_t segment = segment_of(uses[id].front());
    const bool packed = overlapped(segment) && segment == segment_of(uses[id].back());
    LiveRange range{uses[id].front(), uses[id].back() + 1, graph.buffers[id].size};
    for (size_t i = 0; !packed && i < uses[id].size(); ++i)
      range.upper = std::max(range.upper, held_until(uses[id][i]));
    std::vector<LiveRange>& level = packed ? inner[segment] : outer;
    homes.push_back({packed, segment, level.size()});
    level.push_back(range);
  }

  std::vector<Placement> packs(inner.size());
  std::vector<size_t> pack_index(inner.size());
  for (size_t segment = 0; segment < inner.size(); ++segment) {
    if (inner[segment].empty()) continue;
    packs[segment] = PlanOffsets(inner[segment], alignment);
    pack_index[segment] = outer.size();
    const size_t begin = schedule.segments[SegmentId(segment)].begin;
    outer.push_back({begin, held_until(begin), packs[segment].arena});
  }
  const Placement top = PlanOffsets(outer, alignment);
  Placement placement{.arena = top.arena};
  for (const auto& [packed, segment, index] : homes) {
    placement.offsets.push_back(packed ? top.offsets[pack_index[segment]] +
                                             packs[segment].offsets[index]
                                       : top.offsets[index]);
  }
  return placement;
}

}  // namespace

BufferUses FindUses(const TaskGraph& graph, const Schedule& schedule) {
  BufferUses uses(graph.buffers.size());
  for (size_t launch = 0; launch < schedule.launches.size(); ++launch) {
    graph.tasks[schedule.launches[launch]].ForEachOperand([&](const Operand& operand) {
      if (!operand.buffer.valid()) return;
      std::vector<size_t>& list = uses[operand.buffer];
      if (list.empty() || list.back() != launch) list.push_back(launch);
    });
  }
  return uses;
}

Result<Placement> PlanArena(const TaskGraph& graph, const Schedule& schedule,
                            const BufferUses& uses, std::span<const BufferId> buffers,
                            Bytes alignment) {
  Placement placement = Place(graph, schedule, uses, buffers, alignment);
  if (placement.arena == Bytes::Unlimited()) return placement;  // No budget check lets it through.

  std::vector<VerifiedSegment> segments;
  for (const Segment& segment : schedule.segments) {
    segments.push_back({segment.end, segment.stream.index()});
    for (const SegmentId before : segment.predecessors)
      segments.back().predecessors.push_back(before.index());
  }
  std::vector<VerifiedBuffer> placed;
  for (const BufferId id : buffers) {
    placed.push_back({graph.buffers[id].name, placement.offsets[placed.size()],
                      graph.buffers[id].size, uses[id]});
  }
  GR_TRY(VerifyPlan(segments, placed, placement.arena, alignment).In("the memory plan is unsafe"));
  return placement;
}

}  // namespace greenroom
