#include "scheduler/report/picture.h"

#include <algorithm>

#include "base/text.h"

namespace greenroom {
namespace {

// For each owner, the names of a few of the other buffers in it.
IdVector<BufferId, std::string> Notes(const TaskGraph& graph, const Sharing& sharing) {
  constexpr size_t kLongest = 200;
  IdVector<BufferId, std::string> notes(graph.buffers.size());
  for (const BufferId id : graph.buffers.ids()) {
    std::string& note = notes[sharing.homes[id].buffer];
    if (sharing.Owns(id) || note.ends_with("...")) continue;
    note += note.empty() ? "also holds " : ", ";
    note += note.size() > kLongest ? "..." : graph.buffers[id].name;
  }
  return notes;
}

}  // namespace

std::vector<PlanPicture> PictureArenas(const TaskGraph& graph, const Devices& devices,
                                       const Schedule& schedule, const MemoryPlan& plan) {
  std::vector<PlanPicture> pictures;
  IdVector<BufferId, std::string> notes = Notes(graph, plan.sharing);
  for (const SlotId slot : plan.slots.ids()) {
    if (!plan.slots[slot].arena) continue;
    const DeviceId device = plan.slots[slot].device;
    const DeviceMemory& memory = plan.devices[device];
    const Bytes alignment = devices[device]->device().info().alignment;
    PlanPicture& picture = pictures.emplace_back(devices[device]->name().ToString(), memory.scratch,
                                                 memory.scratch_bound);
    for (const BufferId id : graph.buffers.ids()) {
      if (plan.addresses[id].slot != slot || !plan.sharing.Owns(id)) continue;
      const Uses& uses = plan.sharing.uses[id];
      const Buffer::Origin origin = graph.buffers[id].origin;
      const char* const mark = origin == Buffer::Origin::kRecomputed  ? " (recomputed)"
                               : origin == Buffer::Origin::kSwappedIn ? " (swapped in)"
                                                                      : "";
      picture.buffers.push_back({graph.buffers[id].name + mark, uses.front(), uses.back() + 1,
                                 std::max(graph.buffers[id].size, alignment).RoundedUpTo(alignment),
                                 Bytes(plan.addresses[id].offset), std::move(notes[id])});
    }
    picture.time_labels.reserve(schedule.launches.size());
    for (const TaskId id : schedule.launches) {
      const LaunchInfo& info = graph.tasks[id].info;
      picture.time_labels.push_back(
          Format("{} ({}{})", info.name, info.op, info.repeats ? ", again" : ""));
    }
    picture.facts = {
        {"weights and variables", (memory.constants + memory.variables + memory.shared).ToString()},
        {"outputs", memory.outputs.ToString()},
        {"predicted peak", memory.peak().ToString()},
        {"streams", std::to_string(schedule.streams.size())}};
  }
  return pictures;
}

std::string DescribeEvictions(const TaskGraph& graph, double slowdown) {
  size_t repeats = 0;
  Bytes out;
  Bytes in;
  Bytes streamed;
  for (const Task& task : graph.tasks) {
    repeats += task.info.repeats ? 1 : 0;
    if (task.transfer && task.transfer->swaps)
      (task.transfer->direction == CopyDirection::kDeviceToHost ? out : in) += task.transfer->size;
  }
  for (const Buffer& buffer : graph.buffers) streamed += buffer.streamed ? buffer.size : Bytes();
  std::vector<std::string> parts;
  if (repeats > 0) parts.push_back(Format("{} kernels run again", repeats));
  if (!(out + in).empty())
    parts.push_back(Format("{} swapped out and {} in", out.ToString(), in.ToString()));
  if (!streamed.empty())
    parts.push_back(Format("{} of weights live in the swap store", streamed.ToString()));
  return Format("{}; predicted time {:.2f}x", Join(parts), slowdown);
}

}  // namespace greenroom
