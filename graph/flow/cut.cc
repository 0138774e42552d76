#include "graph/flow/cut.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "graph/ir/op_def.h"
#include "graph/ir/validate.h"

namespace greenroom {
namespace {

bool IsFlow(const Node& node) { return node.def->kind == OpDef::Kind::kFlow; }

Statement::Kind KindOf(const Node& node) {
  using enum Statement::Kind;
  const std::map<std::string_view, Statement::Kind> kinds = {
      {"If", kIf}, {"Loop", kLoop}, {"Scan", kScan}, {"SequenceMap", kSequenceMap}};
  const auto found = kinds.find(node.op);
  return found == kinds.end() ? kValueOp : found->second;
}

std::vector<std::vector<NodeId>> GroupIntoStatements(const Graph& graph,
                                                     const IdVector<NodeId, size_t>& positions) {
  std::vector<NodeId> order;
  order.reserve(graph.nodes.size());
  for (const NodeId id : graph.nodes.ids()) order.push_back(id);
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return positions[id]; });
  std::vector<std::vector<NodeId>> groups;
  for (const NodeId id : order) {
    const NodeId last = groups.empty() ? NodeId() : groups.back().back();
    if (!last.valid() || positions[last] != positions[id] || IsFlow(graph.nodes[id]) ||
        IsFlow(graph.nodes[last]))
      groups.emplace_back();
    groups.back().push_back(id);
  }
  return groups;
}

// The values that something outside their own group reads.
IdVector<ValueId, bool> Crossings(const Graph& graph,
                                  const std::vector<std::vector<NodeId>>& groups) {
  IdVector<ValueId, bool> crosses(graph.values.size());
  IdVector<ValueId, size_t> home(graph.values.size(), groups.size());
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const NodeId id : groups[group]) {
      for (const ValueId input : graph.nodes[id].inputs) {
        if (input.valid() && home[input] != group) crosses[input] = true;
      }
      for (const ValueId output : graph.nodes[id].outputs) {
        if (output.valid()) home[output] = group;
      }
    }
  }
  for (const Graph::Output& output : graph.outputs) crosses[output.value] = true;
  return crosses;
}

void MarkLastUses(FlowBlock& block) {
  IdVector<RegisterId, bool> read_later(block.registers);
  const auto mark = [&](std::vector<Source>& sources) {
    for (Source& source : sources | std::views::reverse) {
      if (!source.place.valid()) continue;
      source.is_last_use = !read_later[source.place];
      read_later[source.place] = true;
    }
  };
  mark(block.outputs);
  for (Statement& statement : block.statements | std::views::reverse) mark(statement.inputs);
}

}  // namespace

Excerpt TakeExcerpt(const Graph& graph, std::span<const NodeId> nodes,
                    const IdVector<ValueId, bool>& wanted) {
  Excerpt excerpt;
  Graph& part = excerpt.graph;
  std::unordered_map<ValueId, ValueId> renamed;
  const auto read = [&](ValueId value) {
    const auto [entry, first] = renamed.try_emplace(value);
    if (!first) return entry->second;
    const Value& original = graph.values[value];
    if (original.data) return entry->second = part.values.Add(original);
    excerpt.inputs.push_back(value);
    part.input_specs.push_back({.name = original.name, .has_rank = false});
    part.inputs.push_back(part.values.Add({original.name, ValueKind::kInput}));
    return entry->second = part.inputs.back();
  };
  part.nodes.reserve(nodes.size());
  for (const NodeId id : nodes) {
    Node node = graph.nodes[id];
    // What lies outside is over before the excerpt starts.
    std::erase_if(node.after, [&](ValueId value) { return !renamed.contains(value); });
    Node::ForEachDependency(node, [&](ValueId& value) { value = read(value); });
    for (ValueId& output : node.outputs) {
      if (!output.valid()) continue;
      const ValueId original = output;
      output = renamed[original] = part.AddComputed(graph.values[original].name);
      if (!wanted[original]) continue;
      excerpt.outputs.push_back(original);
      part.outputs.push_back({graph.values[original].name, output});
    }
    part.nodes.Add(std::move(node));
  }
  MarkInputsThatDecideShapes(part);
  return excerpt;
}

FlowBlock CutAt(const Graph& graph, const IdVector<NodeId, size_t>& positions) {
  const std::vector<std::vector<NodeId>> groups = GroupIntoStatements(graph, positions);
  const IdVector<ValueId, bool> crosses = Crossings(graph, groups);
  FlowBlock block{.input_specs = graph.input_specs, .output_specs = graph.output_specs};
  block.output_specs.resize(graph.outputs.size());
  IdVector<ValueId, RegisterId> places(graph.values.size());
  const auto place = [&](ValueId value) {
    if (!value.valid() || !crosses[value] || graph.values[value].data) return RegisterId();
    return places[value] = RegisterId(block.registers++);
  };
  const auto source = [&](ValueId value) {
    return value.valid() ? Source{places[value], false, graph.values[value].data} : Source();
  };
  for (const ValueId input : graph.inputs) block.inputs.push_back(place(input));
  for (const std::vector<NodeId>& group : groups) {
    Statement& statement = block.statements.emplace_back();
    const Node& first = graph.nodes[group.front()];
    Excerpt excerpt{.inputs = first.inputs, .outputs = first.outputs};
    if (IsFlow(first)) {
      statement.kind = KindOf(first);
      statement.node = first;
    } else {
      excerpt = TakeExcerpt(graph, group, crosses);
      statement.stage = std::make_shared<Graph>(std::move(excerpt.graph));
    }
    for (const ValueId input : excerpt.inputs) statement.inputs.push_back(source(input));
    for (const ValueId output : excerpt.outputs) statement.outputs.push_back(place(output));
  }
  for (const Graph::Output& output : graph.outputs) block.outputs.push_back(source(output.value));
  MarkLastUses(block);
  return block;
}

}  // namespace greenroom
