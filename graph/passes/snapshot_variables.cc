#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

// A value that shares memory with a variable is one of its versions, or a view of one. An update
// destroys the version that it reads, with all its views.
class Snapshotter {
 public:
  explicit Snapshotter(Graph& graph) : graph_(graph), version_(graph.values.size()) {}

  size_t Run() {
    for (const ValueId id : graph_.values.ids()) {
      if (graph_.values[id].kind == ValueKind::kVariable) version_[id] = id;
    }
    for (const NodeId id : graph_.nodes.ids()) Visit(id);
    for (Graph::Output& output : graph_.outputs) output.value = Readable(output.value);
    if (snapshots_.empty()) return 0;

    IdVector<NodeId, Node> nodes;
    for (const NodeId id : graph_.nodes.ids()) {
      for (Node& copy : copies_before_[id]) nodes.Add(std::move(copy));
      nodes.Add(std::move(graph_.nodes[id]));
    }
    graph_.nodes = std::move(nodes);
    return snapshots_.size();
  }

 private:
  void Visit(NodeId id) {
    Node& node = graph_.nodes[id];
    for (size_t i = 0; i < node.in_place; ++i) {
      destroyer_[node.inputs[i]] = id;
      version_[node.outputs[i]] = node.outputs[i];
    }
    // An Assign may read the element that it writes, but no view, which could be another one.
    const ValueId own = node.in_place == 1 ? node.inputs[0] : ValueId();
    for (ValueId& input : node.inputs | std::views::drop(node.in_place)) {
      if (input.valid() && input != own) input = Readable(input);
    }
    const ValueId output = node.outputs[0];
    if (IsView(node) && node.inputs[0].index() < version_.size()) {
      version_[output] = version_[node.inputs[0]];
    }
  }

  ValueId Readable(ValueId value) {
    const auto destroyer = destroyer_.find(version_[value]);
    if (destroyer == destroyer_.end()) return value;
    const auto [entry, first] = snapshots_.try_emplace(value);
    if (first) {
      const std::string name = graph_.values[value].name + ".before_update";
      entry->second = graph_.AddSymbolic(name, graph_.symbolic_type(value));
      copies_before_[destroyer->second].push_back(
          CopyNode(name, value, entry->second, AllAxes(graph_.type(value).dims.size())));
    }
    return entry->second;
  }

  Graph& graph_;
  IdVector<ValueId, ValueId> version_;
  std::unordered_map<ValueId, NodeId> destroyer_;  // By version.
  std::unordered_map<ValueId, ValueId> snapshots_;
  std::unordered_map<NodeId, std::vector<Node>> copies_before_;
};

}  // namespace

size_t SnapshotVariables(Graph& graph) {
  const bool updates =
      std::ranges::any_of(graph.nodes, [](const Node& node) { return node.in_place > 0; });
  return updates ? Snapshotter(graph).Run() : 0;
}

}  // namespace greenroom
