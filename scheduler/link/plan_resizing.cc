#include "scheduler/link/plan_resizing.h"

namespace greenroom {
namespace {

// Returns the item of each buffer that has one.
IdVector<BufferId, std::uint32_t> AddItems(const TaskGraph& graph, const MemoryPlan& plan,
                                           ResizePlan& resizing) {
  IdVector<BufferId, std::uint32_t> item_of(graph.buffers.size(), ResizePlan::kNoItem);
  for (const auto& [arena, stack] : plan.stacks) {
    const auto first = static_cast<std::uint32_t>(resizing.items.size());
    for (const auto& [id, gap, below] : stack) {
      ResizePlan::Item item{arena, {}, gap, below};
      for (std::uint32_t& other : item.below) other += first;
      if (id.valid()) {
        item.size = {graph.buffers[id].bytes(), graph.buffers[id].open.workspace};
        item_of[id] = static_cast<std::uint32_t>(resizing.items.size());
      }
      resizing.items.push_back(std::move(item));
    }
  }
  return item_of;
}

void AddSlots(const TaskGraph& graph, const MemoryPlan& plan, ResizePlan& resizing) {
  for (const BufferId id : graph.buffers.ids()) {
    const SlotId slot = plan.addresses[id].slot;
    if (!plan.sharing.Owns(id) || slot.index() == 0 || plan.slots[slot].arena) continue;
    const Buffer& buffer = graph.buffers[id];
    if (buffer.open.is_open()) resizing.slots.emplace_back(slot, buffer.open);
    const Uses& uses = plan.sharing.uses[id];
    if (plan.slots[slot].kind == Slot::Kind::kScratch && buffer.device == kPrimaryDevice)
      resizing.lives.push_back({slot, {uses.front(), uses.back() + 1}});
  }
}

}  // namespace

ResizePlan PlanResizing(const TaskGraph& graph, const Schedule& schedule, const MemoryPlan& plan) {
  ResizePlan resizing{graph.symbols, graph.recipes};
  const IdVector<BufferId, std::uint32_t> item_of = AddItems(graph, plan, resizing);
  AddSlots(graph, plan, resizing);
  std::uint32_t address = 0;
  for (std::uint32_t launch = 0; launch < schedule.launches.size(); ++launch) {
    const Task& task = graph.tasks[schedule.launches[launch]];
    if (task.recipe.valid()) resizing.launches.emplace_back(launch, task.recipe);
    task.ForEachOperand([&](const Operand& operand) {
      const std::uint32_t index = address++;
      if (!operand.buffer.valid()) return;
      const Operand& home = plan.sharing.homes[operand.buffer];
      const std::uint32_t item = item_of[home.buffer];
      const OpenSize& size = graph.buffers[operand.buffer].open;
      if (item == ResizePlan::kNoItem && operand.open_offset == nullptr && !size.is_open()) return;
      const std::int64_t base =
          item == ResizePlan::kNoItem ? plan.addresses[operand.buffer].offset : home.offset;
      resizing.addresses.push_back({index, item, base, operand.symbolic_offset(), size.bytes});
    });
  }
  for (const SegmentId id : schedule.segments.ids()) {
    if (!schedule.segments[id].transfer) continue;
    const Task& task = graph.tasks[schedule.launches[schedule.segments[id].begin]];
    const OpenSize& size = graph.buffers[task.outputs[0].buffer].open;
    if (size.is_open()) resizing.transfers.emplace_back(id, size);
  }
  for (const TaskGraph::Port& port : graph.inputs) resizing.inputs.push_back(port.dims);
  for (const TaskGraph::Port& port : graph.outputs) resizing.outputs.push_back(port.dims);
  return resizing;
}

}  // namespace greenroom
