#include "scheduler/picture.h"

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
    PlanPicture& picture = pictures.emplace_back(devices[device]->name().ToString(), memory.scratch,
                                                 memory.scratch_bound);
    for (const BufferId id : graph.buffers.ids()) {
      if (plan.addresses[id].slot != slot || !plan.sharing.Owns(id)) continue;
      const std::vector<size_t>& uses = plan.sharing.uses[id];
      picture.buffers.push_back({graph.buffers[id].name, uses.front(), uses.back() + 1,
                                 graph.buffers[id].size, Bytes(plan.addresses[id].offset),
                                 std::move(notes[id])});
    }
    for (const TaskId id : schedule.launches) {
      const LaunchInfo& info = graph.tasks[id].info;
      picture.time_labels.push_back(Format("{} ({})", info.name, info.op));
    }
    picture.facts = {
        {"weights and variables", (memory.constants + memory.variables + memory.shared).ToString()},
        {"outputs", memory.outputs.ToString()},
        {"predicted peak", memory.peak().ToString()},
        {"streams", std::to_string(schedule.streams.size())}};
  }
  return pictures;
}

}  // namespace greenroom
