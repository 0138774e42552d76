#include "scheduler/memory/budgets.h"

#include "base/errors.h"
#include "memory/plan/live_profile.h"

namespace greenroom {
namespace {

constexpr std::string_view kBefore = "The smallest budget that fits is ";

// The launch that has the most bytes live on `device`; among equals, the one that touches most.
std::optional<size_t> BusiestLaunch(const TaskGraph& graph, const Schedule& schedule,
                                    const MemoryPlan& plan, DeviceId device) {
  std::vector<LiveRange> transients;
  std::vector<Bytes> touched(schedule.launches.size());
  for (const BufferId id : graph.buffers.ids()) {
    const Buffer& buffer = graph.buffers[id];
    const Uses& uses = plan.sharing.uses[id];
    if (buffer.device != device || uses.empty()) continue;
    for (const size_t use : uses) touched[use] += buffer.size;
    if (buffer.kind == Buffer::Kind::kTransient)
      transients.push_back({uses.front(), uses.back() + 1, buffer.size});
  }
  const std::vector<Bytes> live = LiveBytes(transients, touched.size());
  std::optional<size_t> busiest;
  std::pair<Bytes, Bytes> most;
  for (size_t launch = 0; launch < live.size(); ++launch) {
    const std::pair load(live[launch], touched[launch]);
    if (load > most) busiest = launch;
    most = std::max(most, load);
  }
  return busiest;
}

}  // namespace

Result<MemoryLimit> MemoryLimitOn(const DeviceLease& device, Bytes wanted, Bytes other_step) {
  const Allocator& allocator = *device.allocator();
  const MemoryStats stats = allocator.stats();
  MemoryLimit room{
      .limit = stats.limit,
      .others = stats.persistent.empty() ? Bytes() : allocator.Footprint(stats.persistent),
      .other_step = other_step};
  // Asking the device takes longer than compiling a small graph, which fits anywhere.
  if (wanted + room.others <= Bytes::MiB(64) || !device.has_devices_memory()) return room;
  GR_ASSIGN(const Bytes available, device.device().AvailableMemory());
  room.is_budget = room.limit <= available + stats.reserved;
  if (!room.is_budget) room.limit = available + stats.reserved;
  return room;
}

Status CheckBudgets(const TaskGraph& graph, const Devices& devices, const Schedule& schedule,
                    const MemoryPlan& plan, Bytes other_step) {
  IdVector<DeviceId, MemoryLimit> rooms;
  Bytes enough;  // One budget bounds every device.
  for (const DeviceId device : plan.devices.ids()) {
    const DeviceMemory& memory = plan.devices[device];
    GR_ASSIGN(rooms.emplace_back(), MemoryLimitOn(*devices[device], memory.footprint(),
                                                  device == kPrimaryDevice ? other_step : Bytes()));
    if (devices[device]->has_devices_memory() &&
        (device == kPrimaryDevice ||
         devices[device]->allocator()->stats().limit != Bytes::Unlimited()))
      enough = std::max(enough, rooms.back().Needed(memory));
  }
  for (const DeviceId device : plan.devices.ids()) {
    const DeviceMemory& memory = plan.devices[device];
    const MemoryLimit& room = rooms[device];
    if (room.Fits(memory)) continue;
    if (room.Needed(memory) == Bytes::Unlimited())
      return OutOfMemory("the sum of the graph's tensors overflows");
    if (!devices[device]->has_devices_memory()) {
      return OutOfMemory(
          "the graph would need {} of {}, which is capped at {}; a larger budget swaps less",
          room.Needed(memory).ToString(), devices[device]->name().ToString(),
          room.limit.ToString());
    }

    const std::optional<size_t> busiest = BusiestLaunch(graph, schedule, plan, device);
    std::vector<std::pair<Bytes, std::string>> buffers;
    for (const BufferId id : graph.buffers.ids()) {
      const Buffer& buffer = graph.buffers[id];
      if (buffer.device != device || buffer.kind == Buffer::Kind::kInput || !plan.sharing.Owns(id))
        continue;
      const Uses& uses = plan.sharing.uses[id];
      if (buffer.kind != Buffer::Kind::kTransient ||
          (!uses.empty() && uses.front() <= busiest && busiest <= uses.back()))
        buffers.emplace_back(buffer.size, Quoted(buffer.name));
    }
    std::string limit = room.limit.ToString();
    if (limit == enough.ToString())
      limit = Format("{}-byte", room.limit.count());  // Both round up.
    return OutOfMemory(
        "the graph does not fit the {} {} on {}. It needs: {}. {}Largest tensors: {}. {}{}.", limit,
        room.is_budget ? "budget" : "available", devices[device]->name().ToString(),
        ListLargest({{memory.constants + memory.variables, "weights and variables"},
                     {memory.scratch, "intermediate tensors"},
                     {memory.outputs, "outputs"},
                     {room.others, "other graphs' weights"},
                     {room.other_step - std::min(room.other_step, memory.step_footprint),
                      "room for their larger steps"}}),
        busiest ? Format("The floor is set by {}. ",
                         graph.tasks[schedule.launches[*busiest]].info.Describe())
                : "",
        ListLargest(std::move(buffers)), kBefore, enough.ToString());
  }
  return {};
}

std::optional<Bytes> BudgetNamedIn(const Status& refusal) {
  const size_t place = refusal.message().rfind(kBefore);
  if (place == std::string_view::npos) return std::nullopt;
  const std::string_view named = refusal.message().substr(place + kBefore.size());
  const Result<Bytes> budget = Bytes::Parse(named.substr(0, named.rfind('.')));
  return budget.ok() ? std::optional(*budget) : std::nullopt;
}

Status SuggestingSwapDirectory(const Status& refusal) {
  const std::string_view text = refusal.message();
  const size_t last = text.rfind(kBefore);
  return OutOfMemory("{}With a swap directory, tensors can wait on disk. {}", text.substr(0, last),
                     text.substr(last));
}

Status NamingBudget(const Status& refusal, Bytes budget) {
  const std::string_view text = refusal.message();
  return OutOfMemory("{}{}.", text.substr(0, text.rfind(kBefore) + kBefore.size()),
                     budget.ToString());
}

}  // namespace greenroom
