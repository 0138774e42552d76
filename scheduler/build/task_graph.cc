#include "scheduler/build/task_graph.h"

#include <algorithm>

namespace greenroom {

void Task::SortPredecessors() {
  std::ranges::sort(predecessors);
  predecessors.erase(std::ranges::unique(predecessors).begin(), predecessors.end());
}

Status TaskGraph::Resize(std::span<const SizeValues> all_sizes, const Devices& devices) {
  const SizeValues& sizes = all_sizes.front();
  GR_ASSIGN(ResizedKernels kernels, ResizeKernels(*recipes, sizes, devices));
  for (const SizeValues& other : all_sizes.subspan(1)) {
    const Result<ResizedKernels> built = ResizeKernels(*recipes, other, devices);
    if (!built.ok()) continue;  // A run at those sizes reports it.
    for (const RecipeId id : kernels.ids())
      kernels[id].workspace = std::max(kernels[id].workspace, (*built)[id].workspace);
  }
  for (Buffer& buffer : buffers) {
    // An empty one still needs its place among the others.
    if (buffer.open.is_open()) buffer.size = std::max(buffer.open.At(sizes, kernels), Bytes(1));
  }
  for (Task& task : tasks) {
    for (Operand& input : task.inputs) input.offset = sizes(input.symbolic_offset());
    if (task.transfer) task.transfer->size = buffers[task.outputs[0].buffer].size;
    if (!task.recipe.valid()) continue;
    const KernelRecipe& recipe = (*recipes)[task.recipe];
    const ResizedKernel& resized = kernels[task.recipe];
    task.kernel = resized.kernel;
    task.nanoseconds = resized.nanoseconds;
    task.uses_all_threads = resized.uses_all_threads;
    task.info.output.dims = sizes(recipe.operands[recipe.node.inputs.size()].layout.dims);
  }
  for (auto* const ports : {&inputs, &outputs}) {
    for (Port& port : *ports) port.type.dims = sizes(port.dims);
  }
  return {};
}

Operand TaskGraph::Outermost(BufferId buffer) const {
  Operand place{buffer};
  for (; buffers[place.buffer].group.valid(); place.buffer = buffers[place.buffer].group)
    place.offset += static_cast<std::int64_t>(buffers[place.buffer].offset.count());
  return place;
}

BufferId TaskGraph::Group(std::string name, std::span<const BufferId> parts, Bytes alignment,
                          Bytes guard) {
  const DeviceId device = buffers[parts[0]].device;
  const BufferId id = buffers.Add({.name = std::move(name), .device = device});
  const auto append = [&](BufferId part) {
    Buffer& group = buffers[id];
    buffers[part].group = id;
    buffers[part].offset = group.size.RoundedUpTo(alignment);
    group.size = buffers[part].offset + buffers[part].size;
    group.height = std::max(group.height, buffers[part].height + 1);
  };
  const auto append_guard = [&] {
    if (guard.empty()) return;
    append(buffers.Add({.name = buffers[id].name + ".guard",
                        .device = device,
                        .size = guard.RoundedUpTo(alignment)}));
  };
  append_guard();
  for (const BufferId part : parts) append(part);
  append_guard();
  return id;
}

void TaskGraph::Reorder(std::span<const TaskId> order) {
  IdVector<TaskId, TaskId> renumbered(tasks.size());
  IdVector<TaskId, Task> ordered;
  ordered.reserve(order.size());
  for (const TaskId id : order) {
    for (TaskId& other : tasks[id].predecessors) other = renumbered[other];
    tasks[id].SortPredecessors();
    renumbered[id] = ordered.Add(std::move(tasks[id]));
  }
  tasks = std::move(ordered);
}

}  // namespace greenroom
