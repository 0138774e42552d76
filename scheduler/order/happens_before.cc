#include "scheduler/order/happens_before.h"

#include <algorithm>

namespace greenroom {

HappensBefore::HappensBefore(const Schedule& schedule) : schedule_(schedule) {
  IdVector<StreamId, std::vector<SegmentId>> on_stream(schedule.streams.size());
  for (const SegmentId id : schedule.segments.ids()) {
    const Segment& segment = schedule.segments[id];
    IdVector<StreamId, size_t> clock(on_stream.size());
    for (const SegmentId before : segment.predecessors)
      std::ranges::transform(clock, clocks_[before], clock.begin(), std::ranges::max);
    clock[segment.stream] = id.index() + 1;
    clocks_.Add(std::move(clock));
    on_stream[segment.stream].push_back(id);
    segment_of_.resize(segment.end, id);
  }
  for (const SegmentId id : schedule.segments.ids()) {
    size_t horizon = id.index() + 1;
    for (const std::vector<SegmentId>& others : on_stream) {
      const auto first_after = std::ranges::partition_point(others, [&](SegmentId other) {
        return clocks_[other][schedule.segments[id].stream] <= id.index();
      });
      if (first_after != others.begin())
        horizon = std::max(horizon, std::prev(first_after)->index() + 1);
    }
    horizons_.Add(horizon);
  }
}

bool HappensBefore::Before(size_t first, size_t second) const {
  const SegmentId earlier = SegmentOf(first);
  return first < second &&
         earlier.index() < clocks_[SegmentOf(second)][schedule_.segments[earlier].stream];
}

size_t HappensBefore::Horizon(size_t launch) const {
  const SegmentId segment = SegmentOf(launch);
  return Overlapped(segment) ? schedule_.segments[SegmentId(horizons_[segment] - 1)].end
                             : launch + 1;
}

}  // namespace greenroom
