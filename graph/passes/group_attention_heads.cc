#include <algorithm>
#include <optional>

#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

// Heads that an Expand along a new third axis has repeated, and perhaps a cast has then converted.
struct Repeated {
  ValueId source;  // [batch, heads, 1, rows, columns]
  Shape shape;     // Without that axis.
  std::optional<Node> cast;
};

std::optional<Repeated> FindRepeated(const Graph& graph, const IdVector<ValueId, NodeId>& producers,
                                     ValueId value) {
  const auto step_back = [&](std::string_view op) -> const Node* {
    const Node* const node = producers[value].valid() ? &graph.nodes[producers[value]] : nullptr;
    if (node == nullptr || node->op != op || node->inputs.size() != 1 || node->in_place > 0 ||
        !node->after.empty())
      return nullptr;
    value = node->inputs[0];
    return node;
  };
  const Shape whole = graph.shape(value);
  const Node* const cast = step_back(kernel_op::kElementwise);
  if (!KnownEqual(graph.shape(value), whole)) return std::nullopt;
  while (step_back(kernel_op::kReshape) != nullptr) {
  }
  const Shape expanded = graph.shape(value);
  if (expanded.size() != 5 || step_back(kernel_op::kExpand) == nullptr) return std::nullopt;
  const Dim heads = expanded[1];
  if (!heads.is_fixed() || !expanded[2].is_fixed() ||
      !KnownEqual(whole, {expanded[0], heads * expanded[2], expanded[3], expanded[4]}) ||
      !KnownEqual(graph.shape(value), {whole[0], heads, 1, whole[2], whole[3]}))
    return std::nullopt;
  return Repeated{value,
                  {whole[0], heads, whole[2], whole[3]},
                  cast != nullptr ? std::optional(*cast) : std::nullopt};
}

ValueId AddUnrepeated(Graph& graph, const Repeated& repeated, IdVector<NodeId, Node>& nodes) {
  const std::string name = graph.values[repeated.source].name;
  const ValueId heads =
      graph.AddSymbolic(name, {graph.type(repeated.source).dtype, repeated.shape});
  nodes.Add({name, std::string(kernel_op::kReshape), {repeated.source}, {heads}});
  if (!repeated.cast) return heads;
  Node cast = *repeated.cast;
  cast.inputs = {heads};
  cast.outputs = {graph.AddSymbolic(name, {graph.type(cast.outputs[0]).dtype, repeated.shape})};
  return nodes[nodes.Add(std::move(cast))].outputs[0];
}

}  // namespace

size_t GroupAttentionHeads(Graph& graph) {
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  IdVector<NodeId, Node> nodes;
  size_t grouped = 0;
  for (Node node : graph.nodes) {
    const bool is_gradient = node.op == kernel_op::kAttentionGrad;
    if (is_gradient || node.op == kernel_op::kAttention || node.op == kernel_op::kFusedAttention) {
      ValueId& keys = node.inputs[is_gradient ? 2 : 1];
      ValueId& values = node.inputs[is_gradient ? 3 : 2];
      const std::optional<Repeated> k = FindRepeated(graph, producers, keys);
      const std::optional<Repeated> v = FindRepeated(graph, producers, values);
      if (k && v && KnownEqual(k->shape[1], v->shape[1])) {
        keys = AddUnrepeated(graph, *k, nodes);
        values = AddUnrepeated(graph, *v, nodes);
        ++grouped;
      }
    }
    nodes.Add(std::move(node));
  }
  if (grouped == 0) return 0;
  graph.nodes = std::move(nodes);
  MergeCommonSubexpressions(graph);
  RemoveDeadCode(graph);
  return grouped;
}

}  // namespace greenroom
