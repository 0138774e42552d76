#include "scheduler/budgets.h"

#include "base/errors.h"

namespace greenroom {

Result<Room> RoomOn(const Residence& device, Bytes wanted) {
  const Allocator& allocator = *device.allocator();
  const MemoryStats stats = allocator.stats();
  Room room{.limit = stats.limit,
            .others = stats.persistent.empty() ? Bytes() : allocator.Footprint(stats.persistent)};
  // Asking the device takes longer than compiling a small graph, which fits anywhere.
  if (wanted + room.others <= Bytes::MiB(64) || !device.has_devices_memory()) return room;
  GR_ASSIGN(const Bytes available, device.device().AvailableMemory());
  room.is_budget = room.limit <= available + stats.reserved;
  if (!room.is_budget) room.limit = available + stats.reserved;
  return room;
}

Status CheckBudgets(const TaskGraph& graph, const Devices& devices, const MemoryPlan& plan) {
  for (const DeviceId device : devices.ids()) {
    const DeviceMemory& memory = plan.devices[device];
    GR_ASSIGN(const Room room, RoomOn(*devices[device], memory.footprint()));
    if (room.Fits(memory)) continue;
    const Bytes needed = memory.footprint() + room.others;
    if (needed == Bytes::Unlimited())
      return OutOfMemory("the sum of the graph's tensors overflows");

    std::vector<std::pair<Bytes, std::string>> buffers;
    for (const BufferId id : graph.buffers.ids()) {
      const Buffer& buffer = graph.buffers[id];
      if (buffer.device == device && buffer.kind != Buffer::Kind::kInput && plan.sharing.Owns(id))
        buffers.emplace_back(buffer.size, Quoted(buffer.name));
    }
    return OutOfMemory(
        "the graph does not fit the {} {} on {}. It needs: {}. Largest tensors: {}. The smallest "
        "budget that fits is {}.",
        room.limit.ToString(), room.is_budget ? "budget" : "available",
        devices[device]->name().ToString(),
        ListLargest({{memory.constants + memory.variables, "weights and variables"},
                     {memory.scratch, "intermediate tensors"},
                     {memory.outputs, "outputs"},
                     {room.others, "other graphs' weights"}}),
        ListLargest(std::move(buffers)), needed.ToString());
  }
  return {};
}

}  // namespace greenroom
