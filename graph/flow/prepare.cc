#include "graph/flow/prepare.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "graph/flow/cut.h"
#include "graph/ir/op_context.h"
#include "graph/ir/run_counter.h"
#include "graph/passes/specialize.h"

namespace greenroom {

bool DequantizesWeights(const Graph& graph, const Node& node) {
  const auto is_fixed = [&](ValueId v) { return !v.valid() || graph.constant(v) != nullptr; };
  return node.op.ends_with("DequantizeLinear") && !node.inputs.empty() && node.inputs[0].valid() &&
         node.after.empty() && std::ranges::all_of(node.inputs, is_fixed) &&
         graph.type(node.inputs[0]).dims.size() > 1;
}

void FoldConstantNodes(Graph& graph, const Evaluator& evaluator, Bytes& allowance) {
  IdVector<ValueId, bool> fixed(graph.values.size());
  for (const ValueId id : graph.values.ids()) fixed[id] = graph.constant(id) != nullptr;
  IdVector<ValueId, bool> wanted(graph.values.size());
  std::vector<NodeId> nodes;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (node.def->kind == OpDef::Kind::kPure && node.after.empty() &&
        !DequantizesWeights(graph, node) &&
        std::ranges::all_of(node.inputs, [&](ValueId v) { return !v.valid() || fixed[v]; })) {
      nodes.push_back(id);
      for (const ValueId output : node.outputs) {
        if (output.valid()) fixed[output] = true;
      }
    } else {
      Node::ForEachDependency(node, [&](ValueId value) { wanted[value] = true; });
    }
  }
  if (nodes.empty()) return;
  for (const Graph::Output& output : graph.outputs) wanted[output.value] = true;
  const Excerpt excerpt = TakeExcerpt(graph, nodes, wanted);
  const Result<Graph> folded = Specialize(excerpt.graph, {}, evaluator);
  if (!folded.ok()) return;
  std::set<const void*> paid;
  for (const Value& value : excerpt.graph.values) {
    if (value.data) paid.insert(value.data->storage().get());
  }
  for (const Node& node : excerpt.graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* const data = std::get_if<Tensor>(&attribute))
        paid.insert(data->storage().get());
    }
  }
  // The first constant in each new buffer is the whole of it.
  std::map<const void*, Bytes> sizes;
  for (const Value& value : folded->values) {
    if (value.data) sizes.try_emplace(value.data->storage().get(), value.type.bytes());
  }
  for (size_t i = 0; i < excerpt.outputs.size(); ++i) {
    const Tensor* const data = folded->constant(folded->outputs[i].value);
    if (data == nullptr) continue;
    if (const void* const buffer = data->storage().get(); !paid.contains(buffer)) {
      if (sizes[buffer] > allowance) continue;
      allowance -= sizes[buffer];
      paid.insert(buffer);
    }
    Value& value = graph.values[excerpt.outputs[i]];
    value = {value.name, ValueKind::kConstant, data->type(), *data};
  }
  for (const NodeId id : nodes) {
    for (ValueId& output : graph.nodes[id].outputs) {
      if (graph.constant(output) != nullptr) output = {};
    }
  }
}

void AddRunCounters(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.def->kind == OpDef::Kind::kOpaque && node.attributes.contains("seed") &&
        node.def == FindOp(node.op))
      node.attributes[kRunCounter] = Tensor::Scalar(0, DType::kUint64);
  }
}

void BypassIdentities(Graph& graph) {
  IdVector<ValueId, ValueId> original(graph.values.size());
  const auto follow = [&](ValueId& value) {
    if (original[value].valid()) value = original[value];
  };
  for (Node& node : graph.nodes) {
    Node::ForEachDependency(node, follow);
    if (node.op == "Identity" && node.after.empty() && node.attributes.empty() &&
        node.inputs.size() == 1 && node.outputs.size() == 1 && node.outputs[0].valid())
      original[node.outputs[0]] = node.inputs[0];
  }
  for (Graph::Output& output : graph.outputs) follow(output.value);
}

Status SplitMeasuredNodes(Graph& graph) {
  IdVector<NodeId, Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    if (const std::shared_ptr<const OpDef> def = node.def; def->measure) {
      GR_REQUIRE(node.inputs.size() <= def->max_inputs, "{}: it has {} inputs and takes at most {}",
                 node.Describe(), node.inputs.size(), def->max_inputs);
      Node first = node;
      std::tie(first.def, node.def) = SplitAtMeasure(*def);
      first.outputs.clear();
      node.inputs.resize(def->max_inputs);
      for (size_t i = 0; i < def->measures; ++i) {
        first.outputs.push_back(graph.AddComputed(Format("{}.measure{}", node.name, i)));
        node.inputs.push_back(first.outputs.back());
      }
      nodes.Add(std::move(first));
    }
    nodes.Add(std::move(node));
  }
  graph.nodes = std::move(nodes);
  return {};
}

void DropUnusedNodes(Graph& graph) {
  IdVector<ValueId, bool> live(graph.values.size());
  for (const Graph::Output& output : graph.outputs) live[output.value] = true;
  for (Node& node : graph.nodes | std::views::reverse) {
    if (HasEffects(node) ||
        std::ranges::any_of(node.outputs, [&](ValueId v) { return v.valid() && live[v]; })) {
      Node::ForEachDependency(node, [&](ValueId value) { live[value] = true; });
    } else {
      node.def = nullptr;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.def == nullptr; });
  for (const ValueId id : graph.values.ids()) {
    if (!live[id] && graph.constant(id) != nullptr) graph.values[id].data.reset();
  }
}

bool HasEffects(const Node& node) {
  return node.def->kind == OpDef::Kind::kOrdered ||
         std::ranges::any_of(node.subgraphs, [](const Subgraph& body) {
           return std::ranges::any_of(body.graph->nodes, HasEffects);
         });
}

}  // namespace greenroom
