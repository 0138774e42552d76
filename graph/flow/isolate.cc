#include "graph/flow/isolate.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "graph/flow/cut.h"
#include "graph/ir/op_def.h"
#include "graph/passes/key.h"

namespace greenroom {
namespace {

using Facts = IdVector<ValueId, ValueFacts>;

// What reads so large a constant does a model's real work, which is better planned as a whole.
constexpr Bytes kLargeWeight = Bytes::KiB(256);
// A stage costs about as much to compile as this many nodes, before its first node.
constexpr size_t kNodesPerStage = 16;

// Nothing if a large weight is among what changes, or if the stage must stay whole.
std::optional<IdVector<NodeId, bool>> ChangingNodes(const Graph& stage, const Facts& one,
                                                    const Facts& other) {
  IdVector<NodeId, bool> changing;
  // Shape arithmetic stays with the shapes that it comes from, even where its results repeat.
  IdVector<ValueId, bool> follows_change(stage.values.size());
  for (const ValueId input : stage.inputs)
    follows_change[input] = one[input].contents != other[input].contents;
  for (const Node& node : stage.nodes) {
    if (node.def->kind == OpDef::Kind::kOrdered) return std::nullopt;
    bool folds = true;
    bool changes = false;
    bool has_weights = false;
    for (const ValueId output : node.outputs) {
      if (!output.valid() || one[output].type == 0) continue;
      folds &= one[output].is_constant && other[output].is_constant;
      changes |= one[output].type != other[output].type;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (!input.valid()) continue;
      changes |= one[input].type != other[input].type || (folds && follows_change[input]) ||
                 (node.def->IsStatic(i) && one[input].contents != other[input].contents);
      has_weights |= stage.values[input].data && stage.type(input).bytes() >= kLargeWeight;
    }
    if (changes && has_weights && !folds) return std::nullopt;
    for (const ValueId output : node.outputs) {
      if (output.valid()) follows_change[output] = changes && folds;
    }
    changing.Add(changes);
  }
  return changing;
}

// Each node goes as late as it can, so that what a layer alone needs stays with that layer. The
// nodes that change get the even positions.
IdVector<NodeId, size_t> LatestPositions(const Graph& stage,
                                         const IdVector<NodeId, bool>& changing) {
  const size_t last = 2 * stage.nodes.size() + 1;
  IdVector<ValueId, size_t> needed_at(stage.values.size(), last);
  IdVector<NodeId, size_t> positions(stage.nodes.size());
  for (const NodeId id : stage.nodes.ids() | std::views::reverse) {
    size_t position = last;
    for (const ValueId output : stage.nodes[id].outputs) {
      if (output.valid()) position = std::min(position, needed_at[output]);
    }
    if ((position % 2 == 0) != changing[id]) --position;
    positions[id] = position;
    Node::ForEachDependency(stage.nodes[id], [&](ValueId value) {
      needed_at[value] = std::min(needed_at[value], position);
    });
  }
  return positions;
}

std::string KeyOf(const Graph& part) {
  Key key;
  for (const Value& value : part.values) {
    key.Add(value.kind);
    if (value.data) key.Add(*value.data);
  }
  for (const Node& node : part.nodes) {
    key.Add(reinterpret_cast<std::uintptr_t>(node.def.get()));
    // A random node's draws are its own.
    if (node.def->kind != OpDef::Kind::kPure) key.Add(reinterpret_cast<std::uintptr_t>(&node));
    key.Add(node.opset);
    key.Add(node.inputs);
    key.Add(node.outputs);
    key.Add(node.after);
    key.Add(node.attributes);
  }
  for (const Graph::Output& output : part.outputs) key.Add(output.value);
  return key.Take();
}

}  // namespace

std::optional<FlowBlock> IsolateChanges(const Graph& stage, const Facts& one, const Facts& other) {
  if (std::ranges::count(stage.values, ValueKind::kVariable, &Value::kind) > 0) return std::nullopt;
  const std::optional<IdVector<NodeId, bool>> changing = ChangingNodes(stage, one, other);
  if (!changing) return std::nullopt;
  const IdVector<NodeId, size_t> positions = LatestPositions(stage, *changing);
  FlowBlock block = CutAt(stage, positions);

  const std::set<size_t> taken(positions.begin(), positions.end());
  std::unordered_map<std::string, std::shared_ptr<const Graph>> distinct;
  size_t work =
      block.statements.size();  // To run a stage costs about as much as to compile a node.
  for (auto statement = block.statements.begin(); const size_t position : taken) {
    std::shared_ptr<const Graph>& part = (statement++)->stage;
    if (position % 2 != 0) continue;
    const auto [entry, first] = distinct.try_emplace(KeyOf(*part), part);
    if (first) work += kNodesPerStage + part->nodes.size();
    part = entry->second;
  }
  if (2 * work > stage.nodes.size()) return std::nullopt;
  return block;
}

}  // namespace greenroom
