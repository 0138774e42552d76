#include "scheduler/link/link.h"

#include <algorithm>

#include "base/errors.h"
#include "base/scratch/weight_pages.h"
#include "program/variable_store.h"
#include "scheduler/build/stored_buffers.h"
#include "scheduler/link/plan_resizing.h"

namespace greenroom {
namespace {

// Host memory through which one buffer after another reaches a device. The heap would keep tens of
// megabytes of such blocks after they were freed, outside any budget.
class Staging {
 public:
  Status Fill(Buffer& buffer, Device& device, std::byte* address) {
    if (const Tensor* const data = VerbatimSource(buffer);
        data != nullptr && buffer.size > kPiece) {
      GR_TRY(CopyInPieces(*data, device, address));
      buffer.fill = nullptr;
      return {};
    }
    if (memory_ == nullptr || buffer.size > size_) {
      memory_.reset();
      size_ = std::max(buffer.size, Bytes::KiB(256));
      memory_ = WeightPages().Allocate(size_, size_);
      if (memory_ == nullptr)
        return OutOfMemory("the host has no {} to load a weight through", size_.ToString());
    }
    GR_TRY(FillAndDropSource(buffer, memory_.get()));
    return CopyAndWait(device, address, memory_.get(), buffer.size, CopyDirection::kHostToDevice);
  }

 private:
  static constexpr Bytes kPiece = Bytes::MiB(32);

  static Status CopyInPieces(const Tensor& data, Device& device, std::byte* address) {
    for (Bytes done; done < data.type().bytes(); done += kPiece) {
      const std::byte* const from = data.data<std::byte>() + done.count();
      const Bytes size = std::min(kPiece, data.type().bytes() - done);
      GR_TRY(CopyAndWait(device, address + done.count(), from, size, CopyDirection::kHostToDevice));
      DiscardPages(data.storage(), from, size);
    }
    return {};
  }

  std::shared_ptr<void> memory_;
  Bytes size_;
};

// A weight is in memory twice while it is packed, so the few that stand out go first, before the
// block is full. The rest follow their addresses, which leaves no huge page half full.
std::vector<BufferId> FillOrder(const TaskGraph& graph) {
  Bytes total;
  for (const Buffer& buffer : graph.buffers) {
    if (buffer.fill != nullptr) total += buffer.size;
  }
  const Bytes large = std::max(Bytes(total.count() / 16), Bytes::MiB(4));
  const auto is_large = [&](BufferId id) {
    const Buffer& buffer = graph.buffers[id];
    return buffer.fill != nullptr && buffer.size >= large && VerbatimSource(buffer) == nullptr;
  };
  std::vector<BufferId> order;
  order.reserve(graph.buffers.size());
  for (const BufferId id : graph.buffers.ids()) order.push_back(id);
  const auto rest = std::ranges::stable_partition(order, is_large);
  std::ranges::stable_sort(order.begin(), rest.begin(), std::greater(),
                           [&](BufferId id) { return graph.buffers[id].size; });
  return order;
}

Status LoadOnto(DeviceId device, TaskGraph& graph, const MemoryPlan& plan, Program& program) {
  DeviceLease& lease = *program.devices[device];
  IdVector<SlotId, std::shared_ptr<std::byte>> blocks(program.slots.size());
  for (const SlotId id : program.slots.ids()) {
    Slot& slot = program.slots[id];
    if (slot.kind != Slot::Kind::kFixed || slot.device != device || slot.base != nullptr) continue;
    const auto block = lease.AllocatePersistent(slot.size);
    GR_TRY(block.status().In(Format("the graph's {} on {}", slot.name, lease.name().ToString())));
    blocks[id] = *block;
    slot.base = block->get();
  }
  const bool host_accessible = lease.device().info().host_accessible || !lease.has_devices_memory();
  Staging staging;
  for (const BufferId id : FillOrder(graph)) {
    Buffer& buffer = graph.buffers[id];
    if (buffer.device != device) continue;
    if (buffer.resident != nullptr) lease.Hold(buffer.resident);
    if (buffer.strings != nullptr) lease.Hold(std::static_pointer_cast<std::byte>(buffer.strings));
    const auto& [slot, offset] = plan.addresses[id];
    if (blocks[slot] == nullptr) continue;
    buffer.resident = {blocks[slot], blocks[slot].get() + offset};
    GR_TRY(host_accessible ? FillAndDropSource(buffer, buffer.resident.get())
                           : staging.Fill(buffer, lease.device(), buffer.resident.get()));
  }
  return {};
}

// Whether transfers alone touch the buffers of `kind`, and all in `direction`.
bool OnlyTransferred(const TaskGraph& graph, Buffer::Kind kind, CopyDirection direction) {
  bool only = true;
  for (const Task& task : graph.tasks) {
    if (task.transfer && task.transfer->direction == direction) continue;
    task.ForEachBuffer([&](BufferId id) {
      if (graph.buffers[graph.Outermost(id).buffer].kind == kind) only = false;
    });
  }
  return only;
}

}  // namespace

Result<std::unique_ptr<Program>> LinkProgram(const Devices& devices, bool accelerated,
                                             TaskGraph& graph, Schedule schedule,
                                             const MemoryPlan& plan) {
  auto program = std::make_unique<Program>();
  program->devices = devices;
  program->slots = plan.slots;
  program->planned.step_footprint = plan.devices[kPrimaryDevice].step_footprint;
  for (const auto& device : devices) program->alignments.Add(device->device().info().alignment);
  if (graph.symbols != nullptr)
    program->resizing = std::make_shared<ResizePlan>(PlanResizing(graph, schedule, plan));
  program->accelerated = accelerated;
  program->ports_on_device = graph.ports_on_device;
  if (accelerated && !graph.ports_on_device) {
    program->inputs_only_uploaded =
        OnlyTransferred(graph, Buffer::Kind::kInput, CopyDirection::kHostToDevice);
    program->outputs_only_downloaded =
        OnlyTransferred(graph, Buffer::Kind::kOutput, CopyDirection::kDeviceToHost);
  }
  // The swap store comes first, so that what is staged for it does not add to the resident weights.
  for (const DeviceId device : devices.ids() | std::views::reverse) {
    GR_TRY(devices[device]->Enter());
    const Status loaded = CatchExceptions([&] { return LoadOnto(device, graph, plan, *program); });
    devices[device]->Leave();
    GR_TRY(loaded);
  }

  const auto address_of = [&](const Operand& operand) {
    if (!operand.buffer.valid()) return Address();
    const Address base = plan.addresses[operand.buffer];
    return Address{base.slot, base.offset + operand.offset};
  };
  const auto ports = [&](const std::vector<TaskGraph::Port>& from) {
    std::vector<Program::Port> to;
    to.reserve(from.size());
    for (const TaskGraph::Port& port : from)
      to.push_back({port.name, port.type, address_of({port.buffer})});
    return to;
  };
  program->inputs = ports(graph.inputs);
  program->outputs = ports(graph.outputs);
  program->variables = ports(graph.variables);
  program->streams = std::move(schedule.streams);
  program->segments = std::move(schedule.segments);
  Sizes& planned = program->planned;
  for (const Slot& slot : program->slots) planned.slots.Add(slot.size);
  for (const Segment& segment : program->segments)
    planned.transfers.Add(segment.transfer ? segment.transfer->size : Bytes());
  for (const TaskGraph::Port& port : graph.inputs) planned.inputs.push_back(port.type);
  for (const TaskGraph::Port& port : graph.outputs) planned.outputs.push_back(port.type);

  for (Segment& segment : program->segments) {
    const auto updates = [&](size_t launch) {
      return std::ranges::any_of(
          graph.tasks[schedule.launches[launch]].outputs, [&](const Operand& output) {
            return graph.buffers[output.buffer].kind == Buffer::Kind::kVariable;
          });
    };
    segment.first_update = segment.begin;
    while (segment.first_update < segment.end && !updates(segment.first_update))
      ++segment.first_update;
  }

  program->launch_infos.reserve(graph.tasks.size());
  IdVector<TaskId, size_t> launch_of(graph.tasks.size());
  for (const TaskId id : schedule.launches) {
    Task& task = graph.tasks[id];
    launch_of[id] = planned.launches.size();
    planned.launches.push_back({task.kernel.get(),
                                static_cast<std::uint32_t>(planned.addresses.size()),
                                static_cast<std::uint32_t>(task.inputs.size()),
                                static_cast<std::uint32_t>(task.outputs.size())});
    task.ForEachOperand(
        [&](const Operand& operand) { planned.addresses.push_back(address_of(operand)); });
    for (const TaskId before : task.predecessors)
      task.info.predecessors.push_back(launch_of[before]);
    program->launch_infos.push_back(std::move(task.info));
    if (task.kernel != nullptr) planned.kernels.push_back(std::move(task.kernel));
  }
  return program;
}

}  // namespace greenroom
