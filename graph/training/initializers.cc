#include "graph/training/initializers.h"

namespace greenroom {
namespace {

bool IsAlias(const Node& node) {
  return node.op == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1 &&
         node.outputs[0].valid() && node.after.empty();
}

}  // namespace

Initializers::Initializers(const Graph& graph) {
  for (const ValueId id : graph.values.ids()) {
    if (const std::optional<Tensor>& data = graph.values[id].data) data_[id] = *data;
  }
  for (const Node& node : graph.nodes) {
    const Tensor* const data = IsAlias(node) ? Find(node.inputs[0]) : nullptr;
    if (data != nullptr) data_[node.outputs[0]] = *data;
  }
  for (const auto& [id, data] : data_) by_name_.try_emplace(graph.values[id].name, id);
}

const Tensor* Initializers::Find(ValueId value) const {
  const auto found = data_.find(value);
  return found == data_.end() ? nullptr : &found->second;
}

void StoreInitializer(Graph& graph, ValueId value, ValueKind kind, Tensor data) {
  Value& stored = graph.values[value];
  stored.kind = kind;
  stored.type = data.type();
  stored.data = std::move(data);
}

void DropIdleAliases(Graph& graph) {
  std::erase_if(graph.nodes, [&](const Node& node) {
    return IsAlias(node) && graph.values[node.outputs[0]].data.has_value();
  });
}

}  // namespace greenroom
