#include <algorithm>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

Node CastNode(const Graph& graph, const std::string& name, ValueId from, ValueId to) {
  const bool to_bool = graph.type(to).dtype == DType::kBool;
  return {.name = name,
          .op = std::string(kernel_op::kElementwise),
          .inputs = {from},
          .outputs = {to},
          .expression = {ComputeTypeFor(graph.type(from).dtype),
                         1,
                         {{to_bool ? Opcode::kNotZero : Opcode::kIdentity}}}};
}

// Appends `node` to `nodes` with its values of type `narrow` in type `wide`, if a kernel takes
// that.
bool AppendWidened(Graph& graph, Node node, DType wide, Supports supports,
                   IdVector<NodeId, Node>& nodes) {
  const DType narrow = graph.type(node.inputs[0]).dtype;
  std::vector<Node> before;
  std::vector<Node> after;
  for (auto* values : {&node.inputs, &node.outputs}) {
    for (ValueId& value : *values) {
      if (!value.valid() || graph.type(value).dtype != narrow) continue;
      const ValueId widened =
          graph.AddSymbolic(graph.values[value].name, {wide, graph.shape(value)});
      if (values == &node.inputs) before.push_back(CastNode(graph, node.name, value, widened));
      if (values == &node.outputs) after.push_back(CastNode(graph, node.name, widened, value));
      value = widened;
    }
  }
  if (!supports(graph, node)) return false;
  for (Node& cast : before) nodes.Add(std::move(cast));
  nodes.Add(std::move(node));
  for (Node& cast : after) nodes.Add(std::move(cast));
  return true;
}

}  // namespace

size_t WidenUnsupportedTypes(Graph& graph, Supports supports) {
  // A widened update would overwrite a copy of its variable.
  const auto may_widen = [&](const Node& node) {
    return !IsView(node) && node.in_place == 0 && node.custom == nullptr && !supports(graph, node);
  };
  size_t widened = 0;
  IdVector<NodeId, Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    bool replaced = false;
    if (may_widen(node)) {
      const DType narrow = graph.type(node.inputs[0]).dtype;
      replaced =
          AppendWidened(graph, node, ComputeTypeFor(narrow), supports, nodes) ||
          // float32 holds every integer of 16 bits.
          (SizeOf(narrow) <= 2 && AppendWidened(graph, node, DType::kFloat32, supports, nodes));
    }
    if (replaced) {
      ++widened;
    } else {
      nodes.Add(std::move(node));
    }
  }
  graph.nodes = std::move(nodes);
  return widened;
}

}  // namespace greenroom
