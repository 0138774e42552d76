#include <bit>
#include <cstring>
#include <unordered_map>

#include "graph/kernel_ops/kernel_ops.h"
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

const std::string& Describe(const Graph& graph, const Node& node, Key& key) {
  key.Clear();
  key.Add(node.op);
  key.Add(node.inputs);
  key.Add(node.after);
  for (const ValueId output : node.outputs) {
    key.Add(graph.type(output));
    key.Add(graph.values[output].open_dims);
  }
  key.Add(node.attributes);
  for (const auto& [name, sizes] : node.open_attributes) key.Add(sizes);
  for (const Instruction& instruction : node.expression.code) key.Add(instruction);
  return key.bytes();
}

// An open hash table that keeps no keys: a large graph's would not stay in the cache.
class SeenNodes {
 public:
  explicit SeenNodes(const Graph& graph)
      : graph_(graph), slots_(std::bit_ceil(2 * graph.nodes.size() + 1)) {}

  // The first node that computes the same, which may be this one.
  NodeId FindOrAdd(NodeId id) {
    const std::string& key = Describe(graph_, graph_.nodes[id], ours_);
    const size_t hash = std::hash<std::string>()(key);
    const auto tag = static_cast<std::uint32_t>(hash >> 32);
    for (size_t at = hash;; ++at) {
      Slot& slot = slots_[at & (slots_.size() - 1)];
      if (!slot.node.valid()) slot = {id, tag};
      if (slot.node == id ||
          (slot.tag == tag && Describe(graph_, graph_.nodes[slot.node], theirs_) == key))
        return slot.node;
    }
  }

 private:
  struct Slot {
    NodeId node;
    std::uint32_t tag = 0;
  };

  const Graph& graph_;
  std::vector<Slot> slots_;
  Key ours_;
  Key theirs_;
};

}  // namespace

size_t MergeCommonSubexpressions(Graph& graph) {
  static_assert(sizeof(Instruction) == 12, "padding would make equal instructions differ");
  IdVector<ValueId, ValueId> replacement(graph.values.size());
  std::unordered_map<std::string, ValueId> constants;
  bool merged = false;
  for (const ValueId id : graph.values.ids()) {
    replacement[id] = id;
    if (const Tensor* const data = graph.constant(id)) {
      Key key;
      key.Add(*data);
      replacement[id] = constants.try_emplace(key.Take(), id).first->second;
      merged |= replacement[id] != id;
    }
  }
  SeenNodes seen(graph);
  for (const NodeId id : graph.nodes.ids()) {
    Node& node = graph.nodes[id];
    Node::ForEachDependency(node, [&](ValueId& value) { value = replacement[value]; });
    if (node.in_place > 0 || node.custom != nullptr || Widens(graph, node)) continue;
    const Node& first = graph.nodes[seen.FindOrAdd(id)];
    merged |= &first != &node;
    for (size_t i = 0; i < node.outputs.size(); ++i)
      replacement[node.outputs[i]] = first.outputs[i];
  }
  if (!merged) return 0;
  for (Graph::Output& output : graph.outputs) output.value = replacement[output.value];
  return RemoveDeadCode(graph);
}

}  // namespace greenroom
