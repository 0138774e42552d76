#include "scheduler/build/clear_accumulators.h"

#include <algorithm>
#include <cstring>

#include "graph/kernel_ops/kernel_ops.h"
#include "memory/plan/live_profile.h"

namespace greenroom {
namespace {

// Accumulators that one fill clears, just before the first of their tasks.
struct Batch {
  std::vector<BufferId> buffers;
  std::vector<TaskId> tasks;
  size_t upper = 0;  // When the last of them is dead.
  std::int64_t bytes = 0;
};

std::vector<Batch> FormBatches(const TaskGraph& graph) {
  IdVector<BufferId, std::pair<size_t, size_t>> lives(graph.buffers.size());
  for (const TaskId id : graph.tasks.ids()) {
    graph.tasks[id].ForEachBuffer([&](BufferId part) {
      auto& [lower, upper] = lives[graph.Outermost(part).buffer];
      if (upper == 0) lower = id.index();
      upper = id.index() + 1;
    });
  }
  // Sizes that no device has are capped, so that their sums stay in range.
  const auto size_of = [&](BufferId id) {
    return static_cast<std::int64_t>(std::min(graph.buffers[id].size, Bytes::MiB(1 << 18)).count());
  };
  LiveProfile profile(graph.tasks.size());
  for (const BufferId id : graph.buffers.ids()) {
    if (graph.buffers[id].kind == Buffer::Kind::kTransient)
      profile.Add(lives[id].first, lives[id].second, size_of(id));
  }
  const std::int64_t peak = profile.Peak();
  const auto join = [&](Batch& batch, BufferId id) {
    const Buffer& first = graph.buffers[batch.buffers[0]];
    if (!first.plain() || !graph.buffers[id].plain() || first.device != graph.buffers[id].device)
      return false;
    const size_t upper = std::max(batch.upper, lives[id].second);
    const auto lengthen = [&](std::int64_t sign) {
      profile.Add(batch.upper, upper, sign * batch.bytes);
      profile.Add(batch.tasks[0].index(), lives[id].first, sign * size_of(id));
      profile.Add(lives[id].second, upper, sign * size_of(id));
    };
    lengthen(1);
    if (profile.Peak() <= peak) return true;
    lengthen(-1);
    return false;
  };

  std::vector<Batch> batches;
  for (const TaskId id : graph.tasks.ids()) {
    for (const size_t output : graph.tasks[id].accumulators) {
      const BufferId buffer = graph.tasks[id].outputs[output].buffer;
      if (batches.empty() || !join(batches.back(), buffer)) batches.emplace_back();
      Batch& batch = batches.back();
      batch.buffers.push_back(buffer);
      batch.tasks.push_back(id);
      batch.upper = std::max(batch.upper, lives[buffer].second);
      batch.bytes += size_of(buffer);
    }
  }
  return batches;
}

// The device's elementwise kernel, spreading a constant zero.
Result<Task> FillTask(const Devices& devices, TaskGraph& graph, BufferId target) {
  const std::string name = graph.buffers[target].name + ".clear";
  const DeviceId device = graph.buffers[target].device;
  const std::uint64_t size = graph.buffers[target].size.count();
  const DType dtype = size % sizeof(float) == 0 ? DType::kFloat32 : DType::kUint8;
  const TensorType type{dtype, {static_cast<std::int64_t>(size / SizeOf(dtype))}};
  Graph fill;
  const Node node{.name = name,
                  .op = std::string(kernel_op::kElementwise),
                  .inputs = {fill.AddConstant(name, Tensor::Scalar(0, dtype))},
                  .outputs = {fill.AddComputed(name, type)},
                  .expression = {ComputeTypeFor(dtype), 1, {{Opcode::kIdentity}}}};
  GR_ASSIGN(BuiltKernel built,
            devices[device]->device().BuildKernel({fill, node, {Layout::Dense({})}}));
  const BufferId zero = graph.buffers.Add(
      {Buffer::Kind::kConstant, name, device, Bytes(sizeof(float)), [](void* memory) {
         std::memset(memory, 0, sizeof(float));
         return Status();
       }});
  return Task{.info = {name, "Clear", built.plan.implementation, type},
              .device = device,
              .kernel = std::move(built.kernel),
              .inputs = {{zero}},
              .outputs = {{target}},
              .nanoseconds = built.plan.nanoseconds,
              .uses_all_threads = built.plan.uses_all_threads};
}

}  // namespace

Result<size_t> ClearAccumulators(const Devices& devices, TaskGraph& graph) {
  if (std::ranges::all_of(graph.tasks, [](const Task& task) { return task.accumulators.empty(); }))
    return 0;
  const std::vector<Batch> batches = FormBatches(graph);
  IdVector<TaskId, std::vector<TaskId>> fills_before(graph.tasks.size());
  for (const Batch& batch : batches) {
    BufferId target = batch.buffers[0];
    if (batch.buffers.size() > 1) {
      const Bytes alignment = devices[graph.buffers[target].device]->device().info().alignment;
      target = graph.Group("accumulators", batch.buffers, alignment);
    }
    GR_ASSIGN(Task fill, FillTask(devices, graph, target));
    // With these it cannot run, and so take its memory, much sooner than it has to.
    fill.predecessors = graph.tasks[batch.tasks[0]].predecessors;
    const TaskId id = graph.tasks.Add(std::move(fill));
    fills_before[batch.tasks[0]].push_back(id);
    for (const TaskId task : batch.tasks) {
      graph.tasks[task].predecessors.push_back(id);
      graph.tasks[task].accumulators.clear();
    }
  }
  std::vector<TaskId> order;
  for (const TaskId id : fills_before.ids()) {
    order.insert(order.end(), fills_before[id].begin(), fills_before[id].end());
    order.push_back(id);
  }
  graph.Reorder(order);
  return batches.size();
}

}  // namespace greenroom
