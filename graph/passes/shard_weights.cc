// Finds what can be computed on shards: updates, and what leads from a gradient or a weight to one
// element by element.

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/errors.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/gather_shards.h"
#include "graph/passes/shard_views.h"

namespace greenroom {
namespace {

constexpr Bytes kSmallestFrozenShard = Bytes::KiB(64);

bool IsElementwise(const Node& node) { return node.op == kernel_op::kElementwise; }

// For each value of a variable, its first one.
IdVector<ValueId, ValueId> Variables(const Graph& graph) {
  IdVector<ValueId, ValueId> variables(graph.values.size());
  for (const ValueId id : graph.values.ids()) {
    if (graph.values[id].kind == ValueKind::kVariable && graph.values[id].data) variables[id] = id;
  }
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.in_place; ++i)
      variables[node.outputs[i]] = variables[node.inputs[i]];
  }
  return variables;
}

std::set<std::string> DefaultVariables(const Graph& graph) {
  const IdVector<ValueId, ValueId> variables = Variables(graph);
  IdVector<ValueId, bool> is_gradient(graph.values.size());
  std::set<ValueId> written;
  std::set<std::string> names;
  for (const Node& node : graph.nodes) {
    const bool follows =
        (IsElementwise(node) || IsOptimizerUpdate(node)) &&
        std::ranges::any_of(node.inputs, [&](ValueId input) {
          return is_gradient[input] && graph.type(input).dims == graph.type(node.outputs[0]).dims;
        });
    for (const ValueId output : node.outputs)
      is_gradient[output] = follows || node.op == kernel_op::kAllReduce;
    for (size_t i = 0; i < node.in_place; ++i) {
      written.insert(variables[node.inputs[i]]);
      if (follows) names.insert(graph.values[variables[node.inputs[i]]].name);
    }
  }
  for (const ValueId id : graph.values.ids()) {
    if (variables[id] == id && !written.contains(id) &&
        graph.type(id).bytes() >= kSmallestFrozenShard)
      names.insert(graph.values[id].name);
  }
  return names;
}

class WeightSharder {
 public:
  WeightSharder(Graph& graph, const WeightSharding& sharding)
      : graph_(graph),
        sharding_(sharding),
        variables_(Variables(graph)),
        emit_(graph, FoldNothing) {}

  Result<ShardedWeights> Run() {
    const std::set<std::string> names =
        sharding_.variables ? *sharding_.variables : DefaultVariables(graph_);
    FindWhatUpdates(names);
    for (const ValueId id : variables_.ids()) {
      if (variables_[id] != id) continue;
      if (IsSharded(id, names)) CutVariable(id);
      result_.keeping.threshold += graph_.type(id).bytes() + graph_.type(id).bytes();
    }
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const std::string label = node.Describe();
      emit_.BeginNode(node.name, node.after);
      GR_TRY(Visit(std::move(node)).In(label));
      GR_TRY(emit_.status());
    }
    sharded_.takes_shards.resize(graph_.nodes.size());
    GR_TRY(GatherShards(graph_, sharded_, sharding_, result_));
    return std::move(result_);
  }

 private:
  std::optional<Shard> Part(const Dims& whole) const {
    return ShardOf(whole, sharding_.rank, sharding_.ranks);
  }
  bool IsShard(ValueId value) const { return sharded_.wholes.contains(value); }
  Dims WholeDims(ValueId value) const {
    return IsShard(value) ? sharded_.wholes.at(value) : graph_.type(value).dims;
  }
  bool IsSharded(ValueId value, const std::set<std::string>& names) const {
    return variables_[value].valid() && names.contains(graph_.values[variables_[value]].name) &&
           Part(graph_.type(value).dims);
  }

  // These are the same on all ranks, and a rank needs only its part of them.
  void FindWhatUpdates(const std::set<std::string>& names) {
    for (const Node& node : graph_.nodes | std::views::reverse) {
      const bool updates = node.in_place > 0 && IsSharded(node.inputs[0], names);
      if (!updates &&
          !(IsElementwise(node) && node.in_place == 0 && updating_.contains(node.outputs[0])))
        continue;
      for (const ValueId input : node.inputs) {
        if (graph_.type(input).dims == graph_.type(node.outputs[0]).dims) updating_.insert(input);
      }
    }
  }

  void Cut(ValueId value, const Shard& shard) {
    Dims& dims = graph_.values[value].type.dims;
    sharded_.wholes[value] = dims;
    dims[shard.axis] = shard.count;
  }

  void CutVariable(ValueId id) {
    Value& variable = graph_.values[id];
    const std::optional<Shard> shard = Part(variable.type.dims);
    if (!shard || !variable.data) return;
    result_.wholes[variable.name] = variable.type.dims;
    variable.data = variable.data->View(shard->Within(variable.data->layout()));
    Cut(id, *shard);
  }

  Status Visit(Node node) {
    const Dims whole = node.outputs.empty() ? Dims() : graph_.type(node.outputs[0]).dims;
    const std::optional<Shard> shard = Part(whole);
    const bool is_wanted = shard && updating_.contains(node.outputs[0]);
    if (node.in_place > 0 && std::ranges::any_of(std::span(node.inputs).first(node.in_place),
                                                 [&](ValueId id) { return IsShard(id); })) {
      if (!shard || !(IsElementwise(node) || IsOptimizerUpdate(node)) ||
          !std::ranges::all_of(std::span(node.inputs).first(node.in_place),
                               [&](ValueId id) { return IsShard(id); }))
        return Unsupported("it cannot update a rank's shard");
      AddOnShards(std::move(node), whole, *shard);
    } else if (is_wanted && node.op == kernel_op::kAllReduce) {
      AddScatter(std::move(node), *shard);
    } else if (shard && IsElementwise(node) && node.in_place == 0 &&
               (is_wanted || NeedsOnlyShards(node, whole))) {
      AddOnShards(std::move(node), whole, *shard);
    } else if (node.op == kernel_op::kReduce && IsShard(node.inputs[0]) &&
               ElementCount(whole) == 1 && IsFloat(graph_.type(node.outputs[0]).dtype) &&
               static_cast<Reduction>(node.Int("reduction")) == Reduction::kSum) {
      AddTotal(std::move(node));
    } else {
      graph_.nodes.Add(std::move(node));
    }
    return {};
  }

  // So a weight is rounded before it travels, and widened after.
  bool NeedsOnlyShards(const Node& node, const Dims& whole) const {
    const size_t width = SizeOf(graph_.type(node.outputs[0]).dtype);
    return graph_.values[node.outputs[0]].open_dims.empty() &&
           std::ranges::any_of(node.inputs, [&](ValueId input) { return IsShard(input); }) &&
           std::ranges::all_of(node.inputs, [&](ValueId input) {
             if (!IsShard(input))
               return graph_.constant(input) != nullptr &&
                      ElementCount(graph_.type(input).dims) == 1;
             return WholeDims(input) == whole &&
                    (!variables_[input].valid() || SizeOf(graph_.type(input).dtype) >= width);
           });
  }

  void AddTakingShards(Node node) {
    const NodeId id = graph_.nodes.Add(std::move(node));
    sharded_.takes_shards.resize(graph_.nodes.size());
    sharded_.takes_shards[id] = true;
  }

  void AddOnShards(Node node, const Dims& whole, const Shard& shard) {
    // An update's rates are no operand of each element.
    const size_t operands = IsElementwise(node) ? node.inputs.size() : node.in_place + 1;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      const Dims dims = WholeDims(input);
      if (IsShard(input) && dims == whole && i < operands) continue;
      if (IsShard(input)) input = StandInForWhole(input, node.name);
      const auto axis = static_cast<std::ptrdiff_t>(shard.axis + dims.size() - whole.size());
      if (i < operands && axis >= 0 && dims[axis] > 1)
        input = emit_.Slice(input, axis, shard.start, shard.count);
    }
    for (const ValueId output : node.outputs) Cut(output, shard);
    AddTakingShards(std::move(node));
  }

  ValueId StandInForWhole(ValueId shard, const std::string& name) {
    const TensorType type{graph_.type(shard).dtype, WholeDims(shard)};
    const ValueId whole = graph_.AddComputed(name, type);
    graph_.nodes.Add(CopyNode(name, shard, whole, AllAxes(type.dims.size())));
    return whole;
  }

  // Each travels alone, so the order of its sum does not depend on the waves, and so on the budget.
  void AddScatter(Node node, const Shard& shard) {
    const ValueId own = node.outputs[0];
    Cut(own, shard);
    gradients_.push_back(own);
    result_.keeping.threshold += graph_.type(own).bytes() + graph_.type(own).bytes();
    if (IsShard(node.inputs[0])) node.inputs[0] = StandInForWhole(node.inputs[0], node.name);
    node.op = kernel_op::kReduceScatter;
    node.inputs[0] = StackShards(emit_, node.inputs[0], shard, sharding_.ranks);
    graph_.nodes.Add(std::move(node));
  }

  // Each rank sums what it owns, as for a gradient's norm.
  void AddTotal(Node node) {
    const ValueId own = node.inputs[0];
    const Shard shard = Part(WholeDims(own)).value_or(Shard());
    const ValueId total = node.outputs[0];
    const TensorType type = graph_.type(total);
    Node exchange{.name = "total for " + node.name,
                  .op = std::string(kernel_op::kAllReduce),
                  .outputs = {total},
                  .after = {own},
                  .attributes = {{"reduction", static_cast<std::int64_t>(Reduction::kSum)},
                                 {"root", std::int64_t{0}}}};
    // They all travel together, after the gradients.
    if (!gradients_.empty()) barrier_ = Barrier(std::exchange(gradients_, {}));
    if (barrier_.valid()) exchange.after.push_back(barrier_);
    if (shard.borrowed == shard.count) {
      exchange.inputs = {emit_.Fill(0, type)};
    } else {
      if (shard.borrowed > 0) {
        node.inputs[0] = emit_.Slice(own, shard.axis, shard.borrowed, shard.count - shard.borrowed);
        sharded_.takes_shards.resize(graph_.nodes.size());
        sharded_.takes_shards.back() = true;
      }
      exchange.inputs = node.outputs = {graph_.AddComputed(node.name, type)};
      AddTakingShards(std::move(node));
    }
    graph_.nodes.Add(std::move(exchange));
  }

  ValueId Barrier(std::vector<ValueId> after) {
    const ValueId done = graph_.AddComputed("gradients scattered", {DType::kFloat32, {}});
    const ValueId zero = emit_.Scalar(0, DType::kFloat32);
    graph_.nodes.Add({.name = "gradients scattered",
                      .op = std::string(kernel_op::kCopy),
                      .inputs = {zero},
                      .outputs = {done},
                      .after = std::move(after),
                      .attributes = {{"order", Dims()}}});
    return done;
  }

  Graph& graph_;
  const WeightSharding& sharding_;
  const IdVector<ValueId, ValueId> variables_;
  Emitter emit_;
  std::set<ValueId> updating_;
  std::vector<ValueId> gradients_;  // Since the last barrier.
  ValueId barrier_;
  ShardedNodes sharded_;
  ShardedWeights result_;
};

}  // namespace

Result<ShardedWeights> ShardWeights(Graph& graph, const WeightSharding& sharding) {
  return WeightSharder(graph, sharding).Run();
}

}  // namespace greenroom
