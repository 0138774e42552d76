#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "base/errors.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/data_parallel.h"

namespace greenroom {
namespace {

bool Draws(const Node& node) { return node.attributes.contains("stream"); }

class Equalizer {
 public:
  Equalizer(Graph& graph, const std::set<std::string>& own)
      : graph_(graph), differs_(graph.values.size()) {
    for (const ValueId id : graph.values.ids()) {
      const Value& value = graph.values[id];
      differs_[id] = value.kind == ValueKind::kVariable && own.contains(value.name);
    }
    for (const ValueId input : graph.inputs) differs_[input] = true;
  }

  Status Run(const std::set<std::string>& outputs) {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      GR_TRY(Visit(node).In(node.Describe()));
      graph_.nodes.Add(std::move(node));
    }
    for (const std::string& name : outputs) {
      const auto output = std::ranges::find(graph_.outputs, name, &Graph::Output::name);
      if (output == graph_.outputs.end() || !IsFloat(graph_.type(output->value).dtype))
        return InvalidArgument("there is no floating-point output {} to average", Quoted(name));
      if (differs_[output->value])
        output->value = Equalized(output->value, name, std::numeric_limits<std::int64_t>::max());
    }
    return {};
  }

 private:
  Status Visit(Node& node) {
    if (node.in_place == 0 || differs_[node.inputs[0]]) {
      const bool reads = std::ranges::any_of(
          node.inputs, [&](ValueId input) { return input.valid() && differs_[input]; });
      const bool differs = IsCollective(node) ? node.op == kernel_op::kReduceScatter
                                              : reads || Draws(node) || node.custom != nullptr;
      for (const ValueId output : node.outputs) differs_[output] = differs;
      return {};
    }
    // The first input after the variables is the gradient, or the value to assign.
    for (size_t i = node.in_place; i < node.inputs.size(); ++i) {
      if (!node.inputs[i].valid() || !differs_[node.inputs[i]]) continue;
      if (i > node.in_place) {
        return Unsupported(
            "its rates depend on the rank's own batch, as with clipping. Pass each gradient "
            "through ai.greenroom.AllReduce first; TrainStep.save does so");
      }
      node.inputs[i] = Equalized(node.inputs[i], graph_.values[node.inputs[0]].name, ReadyAt(node));
    }
    return {};
  }

  ValueId Equalized(ValueId value, const std::string& subject, std::int64_t ready) {
    const bool averages = IsFloat(graph_.type(value).dtype);
    const std::string name = "exchange for " + subject;
    const ValueId output = graph_.AddSymbolic(name, graph_.symbolic_type(value));
    differs_.resize(graph_.values.size());
    graph_.nodes.Add({.name = name,
                      .op = std::string(averages ? kernel_op::kAllReduce : kernel_op::kBroadcast),
                      .inputs = {value},
                      .outputs = {output},
                      .attributes = {{"reduction", static_cast<std::int64_t>(Reduction::kMean)},
                                     {"root", std::int64_t{0}},
                                     {kReadyAt, ready}}});
    return output;
  }

  Graph& graph_;
  IdVector<ValueId, bool> differs_;
};

// The values that a collective depends on.
IdVector<ValueId, bool> NeededByCollectives(const Graph& graph) {
  IdVector<ValueId, bool> needed(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (IsCollective(node) ||
        std::ranges::any_of(node.outputs, [&](ValueId v) { return needed[v]; }))
      Node::ForEachDependency(node, [&](ValueId value) { needed[value] = true; });
  }
  return needed;
}

// An update that needs no collective, such as a step count's, waits for one all the same, unless
// that needs its result. So ranks that refuse each other, or lose one early in the step, have
// changed nothing.
void HoldLocalUpdatesBack(Graph& graph) {
  const Node* earliest = nullptr;
  for (const Node& node : graph.nodes) {
    if (IsCollective(node) && (earliest == nullptr || ReadyAt(node) < ReadyAt(*earliest)))
      earliest = &node;
  }
  if (earliest == nullptr) return;
  const ValueId first = earliest->outputs[0];
  const IdVector<ValueId, bool> needed = NeededByCollectives(graph);
  IdVector<ValueId, bool> waits(graph.values.size());
  IdVector<ValueId, bool> is_held(graph.values.size());
  std::vector<Node> held;
  for (Node& node : std::exchange(graph.nodes, {})) {
    bool waiting = IsCollective(node);
    bool holds = false;
    Node::ForEachDependency(node, [&](ValueId value) {
      waiting |= waits[value];
      holds |= is_held[value];
    });
    if (node.in_place > 0 && !waiting &&
        std::ranges::none_of(node.outputs, [&](ValueId v) { return needed[v]; })) {
      node.after.push_back(first);
      waiting = holds = true;
    }
    for (const ValueId output : node.outputs) {
      waits[output] = waiting;
      is_held[output] = holds;
    }
    if (holds) {
      held.push_back(std::move(node));
    } else {
      graph.nodes.Add(std::move(node));
    }
  }
  for (Node& node : held) graph.nodes.Add(std::move(node));
}

}  // namespace

void SeparateRandomStreams(Graph& graph, int rank) {
  // Graphs number their streams from 0, and multiples of this lie far from those and each other.
  constexpr std::uint32_t kSpacing = 0x9e3779b9;
  for (Node& node : graph.nodes) {
    if (!Draws(node)) continue;
    const std::uint32_t stream = static_cast<std::uint32_t>(node.Int("stream")) +
                                 static_cast<std::uint32_t>(rank) * kSpacing;
    node.attributes["stream"] = std::int64_t{stream};
  }
}

Status KeepReplicasEqual(Graph& graph, const std::set<std::string>& outputs,
                         const std::set<std::string>& own) {
  GR_TRY(Equalizer(graph, own).Run(outputs));
  // The gradients of an empty batch are constants, which this rank alone would not exchange.
  const auto empty = std::ranges::find_if(
      graph.inputs, [&](ValueId input) { return ElementCount(graph.type(input).dims) == 0; });
  if (empty != graph.inputs.end() && own.empty() &&
      std::ranges::none_of(graph.nodes, IsCollective) &&
      std::ranges::any_of(graph.nodes, [](const Node& node) { return node.in_place > 0; })) {
    return InvalidArgument(
        "input {} is empty, and every rank of a data-parallel step needs a batch",
        Quoted(graph.values[*empty].name));
  }
  HoldLocalUpdatesBack(graph);
  return {};
}

}  // namespace greenroom
