#include "scheduler/memory/plan_memory.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/scratch/weight_pages.h"
#include "scheduler/memory/arena.h"

namespace greenroom {
namespace {

class MemoryPlanner {
 public:
  MemoryPlanner(const TaskGraph& graph, const Devices& devices, Granularity granularity,
                Schedule& schedule)
      : graph_(graph),
        devices_(devices),
        granularity_(granularity),
        schedule_(schedule),
        order_(schedule) {
    plan_.slots.Add({.name = "nothing"});
    plan_.addresses.resize(graph.buffers.size());
    plan_.devices.resize(devices.size());
    plan_.sharing = ShareBuffers(graph, schedule, order_);
  }

  MemoryPlan Plan(const SearchLimits& limits) {
    for (const DeviceId device : devices_.ids()) {
      DeviceMemory& memory = plan_.devices[device];
      memory.constants = PackStored(device, Buffer::Kind::kConstant, "constants");
      memory.variables = PackStored(device, Buffer::Kind::kVariable, "variables");
      for (const BufferId id : Owners(device, Buffer::Kind::kInput))
        GiveOwnSlot(id, Slot::Kind::kInput);
      for (const BufferId id : ByStream(Owners(device, Buffer::Kind::kOutput))) {
        GiveOwnSlot(id, Slot::Kind::kOutput);
        memory.outputs += graph_.buffers[id].size.RoundedUpTo(Alignment(device));
        memory.step_footprint += Footprint(device, graph_.buffers[id].size);
      }
      const std::vector<BufferId> transients = Owners(device, Buffer::Kind::kTransient);
      if (transients.empty()) continue;
      if (granularity_ == Granularity::kSegment) {
        PlaceInArena(device, transients, limits);
      } else {
        PlaceApart(device, transients);
      }
    }
    for (const BufferId id : graph_.buffers.ids()) {
      const auto& [owner, offset, open_offset] = plan_.sharing.homes[id];
      plan_.addresses[id] = {plan_.addresses[owner].slot, plan_.addresses[owner].offset + offset};
    }
    for (Segment& segment : schedule_.segments) AssignRequests(segment);
    return std::move(plan_);
  }

 private:
  std::vector<BufferId> Owners(DeviceId device, Buffer::Kind kind) const {
    const bool only_if_used = kind == Buffer::Kind::kConstant || kind == Buffer::Kind::kTransient;
    std::vector<BufferId> found;
    for (const BufferId id : graph_.buffers.ids()) {
      const Buffer& buffer = graph_.buffers[id];
      if (buffer.device != device || buffer.kind != kind || !plan_.sharing.Owns(id)) continue;
      if (!only_if_used || !plan_.sharing.uses[id].empty()) found.push_back(id);
    }
    return found;
  }

  // A processor reads on past the end of a buffer, and would take the cache lines of a neighbour
  // that another thread is writing. So the arena has gaps, and the outputs of a stream go together.
  Bytes Gap(DeviceId device) const {
    std::set<StreamId> streams;
    for (const Segment& segment : schedule_.segments) {
      if (!segment.transfer && !segment.collective && schedule_.streams[segment.stream] == device)
        streams.insert(segment.stream);
    }
    const bool threads = streams.size() > 1 && devices_[device]->device().info().host_accessible;
    return threads ? Bytes::KiB(1) : Bytes();
  }
  std::vector<BufferId> ByStream(std::vector<BufferId> owners) const {
    std::ranges::stable_sort(owners, {}, [&](BufferId id) {
      const Uses& uses = plan_.sharing.uses[id];
      return uses.empty() ? 0 : schedule_.segments[order_.SegmentOf(uses[0])].stream.index();
    });
    return owners;
  }

  Bytes Alignment(DeviceId device) const { return devices_[device]->device().info().alignment; }
  bool IsLimited(DeviceId device) const {
    return devices_[device]->allocator()->stats().limit != Bytes::Unlimited();
  }
  Bytes Footprint(DeviceId device, Bytes size) const {
    return devices_[device]->allocator()->Footprint(size);
  }

  void GiveOwnSlot(BufferId id, Slot::Kind kind) {
    const Buffer& buffer = graph_.buffers[id];
    // Blocks that come and go under a limit take whole pages, so that none keeps another's.
    const bool whole_pages = granularity_ == Granularity::kKernel && IsLimited(buffer.device) &&
                             (kind == Slot::Kind::kScratch || kind == Slot::Kind::kOutput);
    const Bytes size = whole_pages ? Footprint(buffer.device, buffer.size) : buffer.size;
    plan_.addresses[id] = {plan_.slots.Add({.kind = kind,
                                            .name = buffer.name,
                                            .device = buffer.device,
                                            .size = size,
                                            .base = buffer.resident.get(),
                                            .donated = buffer.donated,
                                            .whole_pages = whole_pages})};
  }

  // All of one kind that are new to the device lie end to end in one block.
  Bytes PackStored(DeviceId device, Buffer::Kind kind, const char* name) {
    const Bytes alignment = Alignment(device);
    SlotId slot;
    for (const BufferId id : Owners(device, kind)) {
      const Bytes size = graph_.buffers[id].size.RoundedUpTo(alignment);
      if (graph_.buffers[id].resident != nullptr) {
        GiveOwnSlot(id, Slot::Kind::kFixed);
        DeviceMemory& memory = plan_.devices[device];
        (IsMappedWeight(graph_.buffers[id].resident) ? memory.mapped : memory.shared) += size;
        continue;
      }
      if (!slot.valid()) slot = plan_.slots.Add({Slot::Kind::kFixed, name, device});
      plan_.addresses[id] = {slot, static_cast<std::int64_t>(plan_.slots[slot].size.count())};
      plan_.slots[slot].size += size;
    }
    if (!slot.valid()) return {};
    const Bytes pages = Footprint(device, plan_.slots[slot].size);
    plan_.devices[device].persistent_footprint += pages;
    // Later graphs learn from the pool's count of persistent bytes what is left of a budget.
    if (IsLimited(device)) plan_.slots[slot].size = pages;
    return plan_.slots[slot].size;
  }

  void PlaceInArena(DeviceId device, const std::vector<BufferId>& owners,
                    const SearchLimits& limits) {
    std::vector<Stacked> stacked;
    const Placement placement = PlanArena(graph_, schedule_, order_, plan_.sharing, owners,
                                          Alignment(device), Gap(device), limits, stacked);
    const SlotId slot = plan_.slots.Add({.kind = Slot::Kind::kScratch,
                                         .name = "arena",
                                         .device = device,
                                         .size = placement.arena,
                                         .arena = true});
    plan_.stacks[slot] = std::move(stacked);
    for (size_t i = 0; i < owners.size(); ++i)
      plan_.addresses[owners[i]] = {slot, static_cast<std::int64_t>(placement.offsets[i].count())};
    DeviceMemory& memory = plan_.devices[device];
    memory.scratch = placement.arena;
    memory.scratch_bound = placement.lower_bound;
    memory.step_footprint += memory.scratch_footprint = Footprint(device, placement.arena);
  }

  void PlaceApart(DeviceId device, const std::vector<BufferId>& owners) {
    for (const BufferId id : owners) GiveOwnSlot(id, Slot::Kind::kScratch);
    const auto peak = [&](Bytes unit) {
      return PeakInOrder(graph_, schedule_, plan_.sharing, owners, unit);
    };
    DeviceMemory& memory = plan_.devices[device];
    memory.scratch = memory.scratch_bound = peak(Alignment(device));
    memory.step_footprint += memory.scratch_footprint = peak(Footprint(device, Bytes(1)));
  }

  void AssignRequests(Segment& segment) {
    std::set<DeviceId> asked;
    std::set<SlotId> touched;
    for (size_t launch = segment.begin; launch < segment.end; ++launch) {
      const Task& task = graph_.tasks[schedule_.launches[launch]];
      for (const Operand& output : task.outputs) asked.insert(graph_.buffers[output.buffer].device);
      if (task.workspace.buffer.valid()) asked.insert(task.device);
      task.ForEachBuffer([&](BufferId id) { touched.insert(plan_.addresses[id].slot); });
    }
    // A tensor that was evicted comes back with a request, so a reader has to make one too.
    for (const SlotId id : touched) {
      if (granularity_ == Granularity::kKernel && plan_.slots[id].kind == Slot::Kind::kScratch)
        asked.insert(plan_.slots[id].device);
    }
    if (asked.empty()) asked.insert(schedule_.streams[segment.stream]);

    // A release with no slots still keeps a failed run's outputs alive until this segment is over.
    std::map<DeviceId, std::vector<SlotId>> requests;
    std::map<DeviceId, std::vector<SlotId>> releases;
    for (const DeviceId device : asked) {
      requests[device] = releases[device] = {};
      if (granularity_ == Granularity::kKernel || !MayBeFirst(segment, device)) continue;
      // It asks for all that the step will need, so that two runs never each hold half of it and
      // wait for the other.
      for (const SlotId id : plan_.slots.ids()) {
        if (plan_.slots[id].device == device) touched.insert(id);
      }
    }
    for (const SlotId id : touched) {
      Slot& slot = plan_.slots[id];
      if (slot.kind != Slot::Kind::kScratch && slot.kind != Slot::Kind::kOutput) continue;
      if (asked.contains(slot.device)) requests[slot.device].push_back(id);
      std::vector<SlotId>& freed = releases[slot.device];
      if (slot.kind != Slot::Kind::kScratch) continue;
      ++slot.users;
      freed.push_back(id);
    }
    for (auto& [device, slots] : requests) {
      // The largest first, so that each finds the block that it had in the last step.
      std::ranges::sort(slots, std::greater(),
                        [&](SlotId id) { return std::pair(plan_.slots[id].size, id); });
      segment.requests.push_back({device, std::move(slots)});
    }
    for (auto& [device, slots] : releases) segment.releases.push_back({device, std::move(slots)});
  }

  bool MayBeFirst(const Segment& segment, DeviceId device) const {
    return std::ranges::none_of(segment.predecessors, [&](SegmentId id) {
      return std::ranges::count(schedule_.segments[id].requests, device, &Segment::Claim::device) >
             0;
    });
  }

  const TaskGraph& graph_;
  const Devices& devices_;
  const Granularity granularity_;
  Schedule& schedule_;
  const HappensBefore order_;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan PlanMemory(const TaskGraph& graph, const Devices& devices, Granularity granularity,
                      const SearchLimits& limits, Schedule& schedule) {
  return MemoryPlanner(graph, devices, granularity, schedule).Plan(limits);
}

}  // namespace greenroom
