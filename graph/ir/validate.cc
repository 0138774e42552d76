#include "graph/ir/validate.h"

#include <queue>
#include <ranges>
#include <unordered_set>

#include "base/errors.h"
#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

Status CheckDeclarations(const Graph& graph) {
  if (graph.nodes.size() > kMaxNodes) {
    return InvalidArgument("the graph has {} nodes, and the limit is {}", graph.nodes.size(),
                           kMaxNodes);
  }
  std::unordered_set<std::string_view> names;
  for (const Value& value : graph.values) {
    if (value.data) GR_TRY(value.type.Check().In(Quoted(value.name)));
    if (value.kind == ValueKind::kVariable && value.type.dtype == DType::kString)
      return Unsupported("the variable {} holds strings", Quoted(value.name));
    const bool named = value.kind == ValueKind::kInput || value.kind == ValueKind::kVariable;
    if (named && !names.insert(value.name).second) {
      return InvalidArgument("two inputs or variables are called {}", Quoted(value.name));
    }
  }
  for (const InputSpec& spec : graph.input_specs) {
    TensorType smallest{spec.dtype, spec.dims};
    for (std::int64_t& dim : smallest.dims) dim = dim == InputSpec::kUnknown ? 1 : dim;
    GR_TRY(smallest.Check().In("input " + Quoted(spec.name)));
  }
  return {};
}

Status CheckSources(const Graph& graph, const IdVector<ValueId, NodeId>& producers) {
  const auto dangles = [&](ValueId value) {
    return graph.values[value].kind == ValueKind::kComputed && !producers[value].valid();
  };
  IdVector<ValueId, bool> written(graph.values.size());
  for (const Node& node : graph.nodes) {
    ValueId dangling;
    Node::ForEachDependency(node, [&](ValueId value) {
      if (dangles(value)) dangling = value;
    });
    if (dangling.valid()) {
      return InvalidArgument("{} reads {}, which no node, input or initializer provides",
                             node.Describe(), Quoted(graph.values[dangling].name));
    }
    for (const ValueId output : node.outputs) {
      if (!output.valid()) continue;
      if (written[output] || graph.values[output].kind != ValueKind::kComputed) {
        return InvalidArgument("{} writes {}, which already has a source", node.Describe(),
                               Quoted(graph.values[output].name));
      }
      written[output] = true;
    }
  }
  for (const Graph::Output& output : graph.outputs) {
    if (!output.value.valid() || dangles(output.value)) {
      return InvalidArgument("nothing provides the output {}", Quoted(output.name));
    }
  }
  return {};
}

// `waiting` is above zero for the nodes on or behind a cycle.
Status DescribeCycle(const Graph& graph, const IdVector<ValueId, NodeId>& producers,
                     const IdVector<NodeId, size_t>& waiting) {
  const auto step_back = [&](NodeId id) {
    NodeId source;
    Node::ForEachDependency(graph.nodes[id], [&](ValueId value) {
      if (producers[value].valid() && waiting[producers[value]] > 0) source = producers[value];
    });
    return source;
  };
  NodeId start(0);
  while (waiting[start] == 0) start = NodeId(start.index() + 1);
  for (IdVector<NodeId, bool> seen(graph.nodes.size()); !seen[start]; start = step_back(start)) {
    seen[start] = true;
  }
  constexpr size_t kMostShown = 8;
  std::vector<std::string> path = {graph.nodes[start].Describe()};
  for (NodeId id = step_back(start);; id = step_back(id)) {
    path.push_back(path.size() < kMostShown ? graph.nodes[id].Describe() : "...");
    if (id == start || path.size() > kMostShown) break;
  }
  return InvalidArgument("the graph has a cycle: {}", Join(path, " needs "));
}

}  // namespace

void MarkInputsThatDecideShapes(Graph& graph) {
  IdVector<ValueId, bool> needed(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    const OpDef& def = *node.def;
    if (def.reads_only_shapes || def.kind == OpDef::Kind::kFlow) continue;
    bool result_needed = false;
    for (const ValueId output : node.outputs) result_needed |= output.valid() && needed[output];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i].valid() && ((result_needed && !def.measure) || def.IsStatic(i)))
        needed[node.inputs[i]] = true;
    }
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    graph.input_specs[i].decides_shapes = needed[graph.inputs[i]];
  }
}

Status ValidateAndSort(Graph& graph) {
  GR_TRY(CheckDeclarations(graph));
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  GR_TRY(CheckSources(graph, producers));

  IdVector<NodeId, size_t> waiting(graph.nodes.size());
  IdVector<NodeId, std::vector<NodeId>> dependents(graph.nodes.size());
  std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready;
  for (const NodeId id : graph.nodes.ids()) {
    Node::ForEachDependency(graph.nodes[id], [&](ValueId value) {
      if (!producers[value].valid()) return;
      ++waiting[id];
      dependents[producers[value]].push_back(id);
    });
    if (waiting[id] == 0) ready.push(id);
  }
  std::vector<NodeId> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const NodeId dependent : dependents[order.back()]) {
      if (--waiting[dependent] == 0) ready.push(dependent);
    }
  }
  if (order.size() < graph.nodes.size()) return DescribeCycle(graph, producers, waiting);

  IdVector<NodeId, Node> sorted;
  sorted.reserve(order.size());
  for (const NodeId id : order) sorted.Add(std::move(graph.nodes[id]));
  graph.nodes = std::move(sorted);
  return {};
}

}  // namespace greenroom
