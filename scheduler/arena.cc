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

// Two levels: the buffers that stay within one segment are packed by launch, exactly; each such
// pack and each buffer that crosses segments is then packed by segment.
Placement Place(const TaskGraph& graph, const Schedule& schedule, const BufferUses& uses,
                std::span<const BufferId> buffers, Bytes alignment) {
  const std::vector<size_t> horizons = Horizons(schedule);
  const auto segment_of = [&](size_t launch) -> size_t {
    return std::ranges::upper_bound(schedule.segments, launch, {}, &Segment::end) -
           schedule.segments.begin();
  };
  std::vector<std::vector<LiveRange>> inner(schedule.segments.size());
  std::vector<LiveRange> outer;
  struct Home {
    bool local;
    size_t segment;
    size_t index;
  };
  std::vector<Home> homes;
  for (const BufferId id : buffers) {
    const Bytes size = graph.buffers[id].size;
    const size_t first = segment_of(uses[id].front());
    if (first == segment_of(uses[id].back())) {
      homes.push_back({true, first, inner[first].size()});
      inner[first].push_back({uses[id].front(), uses[id].back() + 1, size});
      continue;
    }
    size_t horizon = 0;
    for (const size_t use : uses[id]) horizon = std::max(horizon, horizons[segment_of(use)]);
    homes.push_back({false, first, outer.size()});
    outer.push_back({first, horizon, size});
  }

  std::vector<Placement> packs(inner.size());
  std::vector<size_t> pack_index(inner.size());
  for (size_t segment = 0; segment < inner.size(); ++segment) {
    if (inner[segment].empty()) continue;
    packs[segment] = PlanOffsets(inner[segment], alignment);
    pack_index[segment] = outer.size();
    outer.push_back({segment, horizons[segment], packs[segment].arena});
  }
  const Placement top = PlanOffsets(outer, alignment);
  Placement placement{.arena = top.arena};
  for (const auto& [local, segment, index] : homes) {
    placement.offsets.push_back(local ? top.offsets[pack_index[segment]] +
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
