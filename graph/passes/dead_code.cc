#include <algorithm>
#include <ranges>

#include "graph/passes/passes.h"

namespace greenroom {

size_t RemoveDeadCode(Graph& graph) {
  IdVector<ValueId, bool> live(graph.values.size());
  for (const Graph::Output& output : graph.outputs) live[output.value] = true;
  for (Node& node : graph.nodes | std::views::reverse) {
    if (node.HasSideEffects() ||
        std::ranges::any_of(node.outputs, [&](ValueId v) -> bool { return live[v]; })) {
      Node::ForEachDependency(node, [&](ValueId value) { live[value] = true; });
    } else {
      node.outputs.clear();
    }
  }
  for (const ValueId id : graph.values.ids()) {
    if (!live[id] && graph.values[id].kind == ValueKind::kConstant) graph.values[id].data.reset();
  }
  return std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

}  // namespace greenroom
