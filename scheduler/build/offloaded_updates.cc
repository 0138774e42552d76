#include <algorithm>

#include "graph/kernel_ops/kernel_ops.h"
#include "scheduler/build/kernel_builder.h"

namespace greenroom {

std::set<ValueId> OptimizerState(const Graph& graph, const Device& host,
                                 FunctionRef<bool(const std::string& name)> may_move) {
  const IdVector<ValueId, std::uint32_t> uses = graph.UseCounts();
  const auto is_variable = [&](ValueId id) { return graph.values[id].data.has_value(); };
  std::set<ValueId> state;
  for (const Node& node : graph.nodes) {
    if (!IsOptimizerUpdate(node)) continue;
    bool movable = is_variable(node.inputs[0]) && host.Supports(graph, node);
    for (size_t i = 1; i < node.in_place; ++i) {
      const ValueId id = node.inputs[i];
      movable &= is_variable(id) && uses[id] == 1 && uses[node.outputs[i]] == 0 &&
                 may_move(graph.values[id].name);
    }
    for (size_t i = 1; movable && i < node.in_place; ++i) state.insert(node.inputs[i]);
  }
  return state;
}

Status KernelBuilder::AddOffloadedUpdate(const Node& node) {
  const ValueId weight = node.inputs[0];
  Node update = node;
  GR_ASSIGN(update.inputs[0], Transferred(weight, host_));
  // Or every weight would be fetched at the start of the step, and wait for its gradient.
  if (const ValueId gradient = node.inputs[node.in_place]; graph_.constant(gradient) == nullptr) {
    Task& download = result_.tasks.back();
    std::ranges::copy(LocationOf(gradient).ready, std::back_inserter(download.predecessors));
    download.SortPredecessors();
  }
  update.outputs[0] = NewCopyOf(weight);
  GR_TRY(AddKernel(update, host_));
  const TensorType& type = graph_.type(weight);
  Task upload{.info = {node.name, "Upload", "transfer", type},
              .device = kPrimaryDevice,
              .transfer = Transfer{type.bytes(), CopyDirection::kHostToDevice}};
  Read(update.outputs[0], upload);
  const BufferId variable = Overwrite(weight, upload);
  Write(node.outputs[0], variable, LocationOf(weight).layout, upload);
  AddTask(std::move(upload));
  return {};
}

}  // namespace greenroom
