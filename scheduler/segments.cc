#include "scheduler/segments.h"

#include <algorithm>

namespace greenroom {
namespace {

// For each task, the tasks on other streams that it must wait for itself: the latest on each, and
// none that an earlier task of its stream has waited for.
IdVector<TaskId, std::vector<TaskId>> CrossStreamWaits(const TaskGraph& graph,
                                                       const StreamAssignment& assignment) {
  IdVector<TaskId, std::vector<TaskId>> waits(graph.tasks.size());
  IdVector<TaskId, size_t> place(graph.tasks.size());
  const size_t streams = assignment.streams.size();
  IdVector<StreamId, IdVector<StreamId, size_t>> awaited(streams,
                                                         IdVector<StreamId, size_t>(streams));
  for (size_t count = 0; const TaskId id : assignment.order) {
    place[id] = ++count;
    const StreamId stream = assignment.stream_of[id];
    const std::vector<TaskId>& before = graph.tasks[id].predecessors;
    const IdVector<StreamId, size_t> known = awaited[stream];
    for (const TaskId other : before) {
      size_t& latest = awaited[stream][assignment.stream_of[other]];
      latest = std::max(latest, place[other]);
    }
    for (const TaskId other : before) {
      const StreamId from = assignment.stream_of[other];
      if (from != stream && place[other] > known[from] && place[other] == awaited[stream][from])
        waits[id].push_back(other);
    }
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
    if (granularity == Granularity::kKernel || graph.tasks[id].transfer) ends_segment[id] = true;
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
      Segment segment{.stream = assignment.stream_of[id], .transfer = task.transfer};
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
