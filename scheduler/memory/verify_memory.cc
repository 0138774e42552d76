#include "scheduler/memory/verify_memory.h"

#include <algorithm>

#include "base/errors.h"
#include "memory/plan/plan_verifier.h"

namespace greenroom {
namespace {

std::vector<VerifiedSegment> Segments(const Schedule& schedule) {
  std::vector<VerifiedSegment> segments;
  for (const Segment& segment : schedule.segments) {
    segments.push_back({segment.end, segment.stream.index()});
    for (const SegmentId before : segment.predecessors)
      segments.back().predecessors.push_back(before.index());
  }
  return segments;
}

// A group is verified as its parts, so each part must be where the group's users expect it.
Status AddGroupsUses(const TaskGraph& graph, const MemoryPlan& plan,
                     std::vector<VerifiedBuffer>& buffers) {
  for (const BufferId id : graph.buffers.ids()) {
    const Buffer& part = graph.buffers[id];
    if (!part.group.valid()) continue;
    const Address whole = plan.addresses[part.group];
    if (plan.addresses[id].slot != whole.slot ||
        std::cmp_not_equal(plan.addresses[id].offset - whole.offset, part.offset.count())) {
      return Failed("{} is not where its group expects it", Quoted(part.name));
    }
    if (part.height > 0) continue;
    VerifiedBuffer& buffer = buffers[id.index()];
    for (BufferId group = part.group; group.valid(); group = graph.buffers[group].group) {
      const VerifiedBuffer& outer = buffers[group.index()];
      buffer.uses.insert(buffer.uses.end(), outer.uses.begin(), outer.uses.end());
      buffer.kept |= outer.kept;
    }
    std::ranges::sort(buffer.uses);
  }
  return {};
}

bool Offers(const Task& task, BufferId output, BufferId input) {
  return std::ranges::any_of(task.reuses, [&](const Reuse& reuse) {
    return task.outputs[reuse.output].buffer == output && task.inputs[reuse.input].buffer == input;
  });
}

}  // namespace

Status VerifyMemory(const TaskGraph& graph, const Devices& devices, const Schedule& schedule,
                    const MemoryPlan& plan) {
  std::vector<VerifiedRegion> regions;
  IdVector<DeviceId, Bytes> alignments;
  for (const auto& device : devices) alignments.Add(device->device().info().alignment);
  for (const Slot& slot : plan.slots)
    regions.push_back({slot.size, slot.device.valid() ? alignments[slot.device] : Bytes(1)});

  std::vector<VerifiedBuffer> buffers;
  buffers.reserve(graph.buffers.size());
  for (const BufferId id : graph.buffers.ids()) {
    const Buffer& buffer = graph.buffers[id];
    const bool given =
        buffer.kind != Buffer::Kind::kTransient && buffer.kind != Buffer::Kind::kOutput;
    buffers.push_back({.name = buffer.name,
                       .offset = Bytes(plan.addresses[id].offset),
                       .size = buffer.size,
                       .region = plan.addresses[id].slot.index(),
                       .given = given,
                       .kept = buffer.kind != Buffer::Kind::kTransient && !buffer.donated});
  }
  for (size_t launch = 0; launch < schedule.launches.size(); ++launch) {
    const Task& task = graph.tasks[schedule.launches[launch]];
    task.ForEachBuffer([&](BufferId id) { buffers[id.index()].uses.push_back(launch); });
    for (const Operand& output : task.outputs) {
      VerifiedBuffer& written = buffers[output.buffer.index()];
      if (written.given || written.uses[0] != launch) written.updates.push_back(launch);
      const BufferId input = plan.sharing.overwrites[output.buffer];
      if (input.valid() && Offers(task, output.buffer, input)) written.overwrites = input.index();
    }
  }
  Status status = AddGroupsUses(graph, plan, buffers);
  for (const BufferId id : graph.buffers.ids()) {
    VerifiedBuffer& buffer = buffers[id.index()];
    if (graph.buffers[id].height > 0 || buffer.uses.empty()) buffer = {.name = buffer.name};
  }
  if (status.ok()) status = VerifyPlan(Segments(schedule), buffers, regions);
  return status.In("the memory plan is unsafe");
}

}  // namespace greenroom
