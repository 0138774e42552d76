#include <algorithm>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {

size_t ScatterInPlace(Graph& graph, Supports supports) {
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  const IdVector<ValueId, std::uint32_t> uses = graph.UseCounts();
  // Scatters write row-major tensors.
  IdVector<ValueId, bool> row_major;
  for (const Value& value : graph.values)
    row_major.Add(value.data && std::ranges::is_sorted(value.data->layout().MemoryOrder()));
  size_t merged = 0;
  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.in_place; ++i)
      row_major[node.outputs[i]] = row_major[node.inputs[i]];
    if (node.in_place != 1 || node.op != kernel_op::kElementwise) continue;
    const ValueId variable = node.inputs[0];
    const ValueId value = node.inputs[1];
    if (!row_major[variable] || !producers[value].valid() || uses[value] != 1) continue;
    Node scatter = graph.nodes[producers[value]];
    if ((scatter.op != kernel_op::kScatterNd && scatter.op != kernel_op::kScatterElements) ||
        scatter.in_place > 0 || scatter.inputs[0] != variable ||
        std::ranges::count(scatter.inputs, variable) > 1 || !supports(graph, scatter)) {
      continue;
    }
    scatter.in_place = 1;
    scatter.outputs = node.outputs;
    scatter.after.insert(scatter.after.end(), node.after.begin(), node.after.end());
    node = std::move(scatter);
    ++merged;
  }
  return merged > 0 ? RemoveDeadCode(graph) : 0;
}

}  // namespace greenroom
