#include "scheduler/plan_memory.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "scheduler/arena.h"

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
        uses_(FindUses(graph, schedule)) {
    plan_.slots.Add({.name = "nothing"});
    plan_.addresses.resize(graph.buffers.size());
    plan_.devices.resize(devices.size());
  }

  Result<MemoryPlan> Plan() {
    for (const DeviceId device : devices_.ids()) {
      DeviceMemory& memory = plan_.devices[device];
      memory.constants = PackStored(device, Buffer::Kind::kConstant, "constants");
      memory.variables = PackStored(device, Buffer::Kind::kVariable, "variables");
      for (const BufferId id : Buffers(device, Buffer::Kind::kInput))
        GiveOwnSlot(id, Slot::Kind::kInput);
      for (const BufferId id : Buffers(device, Buffer::Kind::kOutput)) {
        GiveOwnSlot(id, Slot::Kind::kOutput);
        memory.outputs += graph_.buffers[id].size;
        Reserve(device, graph_.buffers[id].size);
      }
      GR_ASSIGN(memory.scratch,
                granularity_ == Granularity::kSegment ? PlaceInArena(device) : PlaceApart(device));
    }
    for (Segment& segment : schedule_.segments) AssignRequests(segment);
    return std::move(plan_);
  }

 private:
  std::vector<BufferId> Buffers(DeviceId device, Buffer::Kind kind) const {
    std::vector<BufferId> found;
    for (const BufferId id : graph_.buffers.ids()) {
      const Buffer& buffer = graph_.buffers[id];
      const bool unread = kind == Buffer::Kind::kConstant && uses_[id].empty();
      if (buffer.device == device && buffer.kind == kind && !unread) found.push_back(id);
    }
    return found;
  }

  Bytes Alignment(DeviceId device) const { return devices_[device]->device().info().alignment; }
  Bytes Footprint(DeviceId device, Bytes size) const {
    return devices_[device]->allocator()->Footprint(size);
  }
  void Reserve(DeviceId device, Bytes size) {
    plan_.devices[device].step_footprint += Footprint(device, size);
  }

  void GiveOwnSlot(BufferId id, Slot::Kind kind) {
    const Buffer& buffer = graph_.buffers[id];
    plan_.addresses[id] = {plan_.slots.Add({kind, buffer.name, buffer.device, buffer.size})};
  }

  // All of one kind lie end to end in one block.
  Bytes PackStored(DeviceId device, Buffer::Kind kind, const char* name) {
    const std::vector<BufferId> buffers = Buffers(device, kind);
    if (buffers.empty()) return {};
    const SlotId slot = plan_.slots.Add({Slot::Kind::kFixed, name, device});
    const Bytes alignment = Alignment(device);
    Bytes& size = plan_.slots[slot].size;
    for (const BufferId id : buffers) {
      plan_.addresses[id] = {slot, static_cast<std::int64_t>(size.count())};
      size += graph_.buffers[id].size.RoundedUpTo(alignment);
    }
    plan_.devices[device].persistent_footprint += Footprint(device, size);
    return size;
  }

  Result<Bytes> PlaceInArena(DeviceId device) {
    const std::vector<BufferId> buffers = Buffers(device, Buffer::Kind::kTransient);
    if (buffers.empty()) return Bytes();
    GR_ASSIGN(const Placement placement,
              PlanArena(graph_, schedule_, uses_, buffers, Alignment(device)));
    const SlotId slot = plan_.slots.Add({Slot::Kind::kScratch, "arena", device, placement.arena});
    for (size_t i = 0; i < buffers.size(); ++i) {
      plan_.addresses[buffers[i]] = {slot, static_cast<std::int64_t>(placement.offsets[i].count())};
    }
    Reserve(device, placement.arena);
    return placement.arena;
  }

  Result<Bytes> PlaceApart(DeviceId device) {
    std::vector<Bytes> born(schedule_.launches.size());
    std::vector<Bytes> dead(schedule_.launches.size());
    for (const BufferId id : Buffers(device, Buffer::Kind::kTransient)) {
      GiveOwnSlot(id, Slot::Kind::kScratch);
      born[uses_[id].front()] += Footprint(device, graph_.buffers[id].size);
      dead[uses_[id].back()] += Footprint(device, graph_.buffers[id].size);
    }
    Bytes live;
    Bytes peak;
    for (size_t launch = 0; launch < born.size(); ++launch) {
      peak = std::max(peak, live += born[launch]);
      live -= dead[launch];
    }
    plan_.devices[device].step_footprint += peak;
    return peak;
  }

  void AssignRequests(Segment& segment) {
    segment.memory_device = schedule_.streams[segment.stream];
    std::set<SlotId> touched;
    for (size_t launch = segment.begin; launch < segment.end; ++launch) {
      const Task& task = graph_.tasks[schedule_.launches[launch]];
      segment.memory_device = graph_.buffers[task.outputs[0].buffer].device;
      task.ForEachOperand([&](const Operand& operand) {
        if (operand.buffer.valid()) touched.insert(plan_.addresses[operand.buffer].slot);
      });
    }
    // A segment that may be the first asks for all that the step will need, so that two runs never
    // each hold half of it and wait for the other.
    const auto same_device = [&](SegmentId id) {
      return schedule_.segments[id].memory_device == segment.memory_device;
    };
    if (granularity_ == Granularity::kSegment &&
        std::ranges::none_of(segment.predecessors, same_device)) {
      for (const SlotId id : plan_.slots.ids()) {
        if (plan_.slots[id].device == segment.memory_device) touched.insert(id);
      }
    }

    segment.releases = {{segment.memory_device}};
    for (const SlotId id : touched) {
      Slot& slot = plan_.slots[id];
      if (slot.kind != Slot::Kind::kScratch && slot.kind != Slot::Kind::kOutput) continue;
      if (slot.device == segment.memory_device) segment.requests.push_back(id);
      // A release with no slots still keeps a failed run's outputs alive until this segment is
      // over.
      if (slot.device != segment.memory_device) segment.releases.resize(2, {slot.device});
      if (slot.kind != Slot::Kind::kScratch) continue;
      ++slot.users;
      segment.releases[slot.device == segment.memory_device ? 0 : 1].slots.push_back(id);
    }
    // The largest first, so that each finds the block that it had in the last step.
    std::ranges::sort(segment.requests, std::greater(),
                      [&](SlotId id) { return std::pair(plan_.slots[id].size, id); });
  }

  const TaskGraph& graph_;
  const Devices& devices_;
  const Granularity granularity_;
  Schedule& schedule_;
  const BufferUses uses_;
  MemoryPlan plan_;
};

}  // namespace

Result<MemoryPlan> PlanMemory(const TaskGraph& graph, const Devices& devices,
                              Granularity granularity, Schedule& schedule) {
  return MemoryPlanner(graph, devices, granularity, schedule).Plan();
}

Status CheckBudgets(const TaskGraph& graph, const Devices& devices, const MemoryPlan& plan) {
  for (const DeviceId device : devices.ids()) {
    const DeviceMemory& memory = plan.devices[device];
    const Allocator& allocator = *devices[device]->allocator();
    const MemoryStats stats = allocator.stats();
    const Bytes others = stats.persistent.empty() ? Bytes() : allocator.Footprint(stats.persistent);
    const Bytes needed = memory.footprint() + others;
    if (needed == Bytes::Unlimited())
      return OutOfMemory("the sum of the graph's tensors overflows");
    // Asking the device takes longer than compiling a small graph, which fits anywhere.
    Bytes room = stats.limit;
    if (needed > Bytes::MiB(64)) {
      GR_ASSIGN(const Bytes available, devices[device]->device().AvailableMemory());
      room = std::min(room, available + stats.reserved);
    }
    if (needed <= room) continue;

    std::vector<std::pair<Bytes, std::string>> buffers;
    for (const Buffer& buffer : graph.buffers) {
      if (buffer.device == device && buffer.kind != Buffer::Kind::kInput)
        buffers.emplace_back(buffer.size, Quoted(buffer.name));
    }
    return OutOfMemory(
        "the graph does not fit the {} {} on {}. It needs: {}. Largest tensors: {}. The "
        "smallest budget that "
        "fits is {}.",
        room.ToString(), room == stats.limit ? "budget" : "available",
        devices[device]->name().ToString(),
        ListLargest({{memory.constants + memory.variables, "weights and variables"},
                     {memory.scratch, "intermediate tensors"},
                     {memory.outputs, "outputs"},
                     {others, "other sessions' weights"}}),
        ListLargest(std::move(buffers)), needed.ToString());
  }
  return {};
}

}  // namespace greenroom
