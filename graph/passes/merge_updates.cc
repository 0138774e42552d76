#include <algorithm>

#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

// The gradients of a group are all alive at once, and so many fill any device by themselves.
constexpr Bytes kMostGradients = Bytes::MiB(32);

bool IsPlainUpdate(const Graph& graph, const Node& node) {
  if (!IsOptimizerUpdate(node)) return false;
  const std::optional<Tensor>& weight = graph.values[node.inputs[0]].data;
  return weight &&
         std::ranges::all_of(std::span(node.inputs).first(node.in_place), [&](ValueId id) {
           const std::optional<Tensor>& data = graph.values[id].data;
           return data && data->layout().MemoryOrder() == weight->layout().MemoryOrder();
         });
}

Node Merged(const std::vector<Node>& updates) {
  const Node& first = updates.front();
  Node merged{.name = first.name,
              .op = std::string(first.op == kernel_op::kAdamUpdate ? kernel_op::kAdamUpdates
                                                                   : kernel_op::kMomentumUpdates),
              .in_place = updates.size() * first.in_place};
  for (const Node& update : updates) {
    std::ranges::copy_n(update.inputs.begin(), std::ssize(update.outputs),
                        std::back_inserter(merged.inputs));
    std::ranges::copy(update.outputs, std::back_inserter(merged.outputs));
    std::ranges::copy(update.after, std::back_inserter(merged.after));
  }
  for (const size_t operand : {first.in_place, first.in_place + 1}) {
    for (const Node& update : updates) merged.inputs.push_back(update.inputs[operand]);
  }
  return merged;
}

}  // namespace

size_t MergeUpdates(Graph& graph, Supports supports) {
  const auto can_merge = [&](const Node& node) {
    return IsPlainUpdate(graph, node) && supports(graph, Merged({node}));
  };
  if (std::ranges::none_of(graph.nodes, can_merge)) return 0;
  const size_t before = graph.nodes.size();
  std::vector<Node> group;
  Bytes gradients;
  IdVector<ValueId, bool> is_pending(graph.values.size());
  const auto close = [&] {
    if (group.empty()) return;
    const NodeId id = graph.nodes.Add(group.size() > 1 ? Merged(group) : group.front());
    for (const ValueId output : graph.nodes[id].outputs) is_pending[output] = false;
    group.clear();
    gradients = {};
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    Node::ForEachDependency(node, [&](ValueId value) {
      if (is_pending[value]) close();
    });
    if (!can_merge(node)) {
      graph.nodes.Add(std::move(node));
      continue;
    }
    const TensorType& type = graph.type(node.outputs[0]);
    if (!group.empty() &&
        (group.size() == kernel_op::kMostMergedUpdates || node.op != group.front().op ||
         type.dtype != graph.type(group.front().outputs[0]).dtype ||
         gradients + type.bytes() > kMostGradients))
      close();
    gradients += type.bytes();
    for (const ValueId output : node.outputs) is_pending[output] = true;
    group.push_back(std::move(node));
  }
  close();
  return before - graph.nodes.size();
}

}  // namespace greenroom
