#include <cstring>
#include <unordered_map>

#include "graph/kernel_ops.h"
#include "graph/passes/key.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

// A 16-bit tensor is kept to save memory. Each reader widens it anew, mostly inside a fused chain.
bool Widens(const Graph& graph, const Node& node) {
  if (node.op != kernel_op::kElementwise || node.inputs.size() != 1 ||
      node.expression.code[0].opcode != Opcode::kIdentity)
    return false;
  const DType from = graph.type(node.inputs[0]).dtype;
  return IsFloat(from) && SizeOf(from) == 2 && graph.type(node.outputs[0]).dtype == DType::kFloat32;
}

std::string KeyOf(const Graph& graph, const Node& node) {
  Key key;
  key.Add(node.op);
  key.Add(node.inputs);
  key.Add(node.after);
  for (const ValueId output : node.outputs) key.Add(graph.type(output));
  key.Add(node.attributes);
  for (const Instruction& instruction : node.expression.code) key.Add(instruction);
  return key.Take();
}

}  // namespace

size_t MergeCommonSubexpressions(Graph& graph) {
  static_assert(sizeof(Instruction) == 12, "padding would make equal instructions differ");
  IdVector<ValueId, ValueId> replacement(graph.values.size());
  std::unordered_map<std::string, ValueId> constants;
  for (const ValueId id : graph.values.ids()) {
    replacement[id] = id;
    if (const Tensor* const data = graph.constant(id)) {
      Key key;
      key.Add(*data);
      replacement[id] = constants.try_emplace(key.Take(), id).first->second;
    }
  }
  std::unordered_map<std::string, const Node*> seen;
  for (Node& node : graph.nodes) {
    Node::ForEachDependency(node, [&](ValueId& value) { value = replacement[value]; });
    if (node.in_place > 0 || node.custom != nullptr || Widens(graph, node)) continue;
    const auto [entry, first] = seen.try_emplace(KeyOf(graph, node), &node);
    for (size_t i = 0; !first && i < node.outputs.size(); ++i) {
      replacement[node.outputs[i]] = entry->second->outputs[i];
    }
  }
  for (Graph::Output& output : graph.outputs) output.value = replacement[output.value];
  return RemoveDeadCode(graph);
}

}  // namespace greenroom
