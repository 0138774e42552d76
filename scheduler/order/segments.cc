#include "scheduler/order/segments.h"

#include <algorithm>

namespace greenroom {
namespace {

// For each task, the tasks on other streams that it must wait for itself: none that it is already
// after, through its own stream or through another of them.
IdVector<TaskId, std::vector<TaskId>> CrossStreamWaits(const TaskGraph& graph,
                                                       const StreamAssignment& assignment) {
  // For each stream, the place in the order of its latest task that is known to be over.
  using Clock = IdVector<StreamId, size_t>;
  const size_t streams = assignment.streams.size();
  IdVector<TaskId, std::vector<TaskId>> waits(graph.tasks.size());
  if (streams == 1) return waits;
  IdVector<StreamId, Clock> now(streams, Clock(streams));
  IdVector<TaskId, Clock> after(graph.tasks.size());
  const auto place = [&](TaskId id) { return after[id][assignment.stream_of[id]]; };
  for (size_t count = 0; const TaskId id : assignment.order) {
    Clock& clock = now[assignment.stream_of[id]];
    ShortList<TaskId> latest_first = graph.tasks[id].predecessors;
    std::ranges::sort(latest_first, std::greater(), place);
    for (const TaskId other : latest_first) {
      if (place(other) <= clock[assignment.stream_of[other]]) continue;
      waits[id].push_back(other);
      std::ranges::transform(clock, after[other], clock.begin(), std::ranges::max);
    }
    clock[assignment.stream_of[id]] = ++count;
    after[id] = clock;
  }
  return waits;
}

}  // namespace

Schedule CutSegments(const TaskGraph& graph, const StreamAssignment& assignment,
                     Granularity granularity) {
  const IdVector<TaskId, std::vector<TaskId>> waits = CrossStreamWaits(graph, assignment);
  IdVector<TaskId, bool> ends_segment(graph.tasks.size());
  for (const TaskId id : graph.tasks.ids()) {
    for (const TaskId awaited : waits[id]) ends_segment[awaited] = true;
    const Task& task = graph.tasks[id];
    if (granularity == Granularity::kKernel || task.transfer || task.collective ||
        task.ends_segment)
      ends_segment[id] = true;
  }

  Schedule schedule{.streams = assignment.streams};
  IdVector<SegmentId, std::vector<TaskId>> members;
  IdVector<TaskId, SegmentId> segment_of(graph.tasks.size());
  IdVector<StreamId, SegmentId> latest(assignment.streams.size());
  for (const TaskId id : assignment.order) {
    const Task& task = graph.tasks[id];
    SegmentId& current = latest[assignment.stream_of[id]];
    if (!current.valid() || ends_segment[members[current].back()] || task.transfer ||
        !waits[id].empty()) {
      Segment segment{.stream = assignment.stream_of[id],
                      .transfer = task.transfer,
                      .collective = task.collective};
      if (current.valid()) segment.predecessors.push_back(current);
      for (const TaskId awaited : waits[id]) segment.predecessors.push_back(segment_of[awaited]);
      current = members.Add({});
      for (const SegmentId before : segment.predecessors)
        schedule.segments[before].successors.push_back(current);
      schedule.segments.Add(std::move(segment));
    }
    segment_of[id] = current;
    members[current].push_back(id);
    schedule.segments[current].nanoseconds += task.nanoseconds;
    schedule.segments[current].awaited_to_completion |= task.awaited_to_completion;
    schedule.segments[current].checks |= task.fallible;
  }
  for (const SegmentId id : members.ids()) {
    schedule.segments[id].begin = schedule.launches.size();
    schedule.launches.insert(schedule.launches.end(), members[id].begin(), members[id].end());
    schedule.segments[id].end = schedule.launches.size();
  }
  if (schedule.segments.empty()) schedule.segments.Add({.stream = StreamId(0)});
  return schedule;
}

}  // namespace greenroom
