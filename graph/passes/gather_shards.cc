#include "graph/passes/gather_shards.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>
#include <utility>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/shard_views.h"

namespace greenroom {
namespace {

// Counts the waves, from the sizes of what is gathered alone, so that all ranks count alike.
class Waves {
 public:
  explicit Waves(Bytes size) : size_(size) {}

  size_t current() const { return current_; }
  bool IsAtHand(ValueId shard) const {
    const auto last = used_in_.find(shard);
    return last != used_in_.end() && last->second + 1 >= current_;
  }
  bool WasUsed(ValueId shard) const { return used_in_.contains(shard); }

  // Call it before each node that reads gathered tensors.
  void Advance() {
    if (filled_ < size_ || filled_.empty()) return;
    filled_ = {};
    ++current_;
  }
  // `size` is 0 for one that needs no gathering.
  void Use(ValueId shard, Bytes size) {
    filled_ += size;
    used_in_[shard] = current_;
  }

 private:
  const Bytes size_;
  Bytes filled_;
  size_t current_ = 0;
  std::map<ValueId, size_t> used_in_;
};

class Gatherer {
 public:
  Gatherer(Graph& graph, const ShardedNodes& sharded, const WeightSharding& sharding)
      : graph_(graph),
        sharded_(sharded),
        sharding_(sharding),
        nodes_(std::exchange(graph.nodes, {})),
        emit_(graph, FoldNothing),
        waves_(sharding.wave) {
    for (const auto& [shard, dims] : sharded.wholes) sources_[shard] = shard;
    for (const NodeId id : nodes_.ids()) {
      const Node& node = nodes_[id];
      if (sharded.takes_shards[id] || !IsView(node) || !sources_.contains(node.inputs[0])) continue;
      sources_[node.outputs[0]] = sources_[node.inputs[0]];
      views_[node.outputs[0]] = id;
    }
  }

  Status Run(ShardedWeights& result) {
    ChooseKept(result);
    for (const NodeId id : nodes_.ids()) {
      if (IsPutOff(id)) continue;
      Node node = nodes_[id];
      for (ValueId& value : node.after) value = sources_.contains(value) ? sources_[value] : value;
      if (const std::vector<ValueId> shards = ShardsOf(id); !shards.empty()) {
        waves_.Advance();
        for (const ValueId shard : shards) Provide(shard);
        for (ValueId& input : node.inputs) input = Whole(input);
        if (first_readers_.size() == waves_.current() && !node.outputs.empty())
          first_readers_.push_back(node.outputs[0]);
      }
      graph_.nodes.Add(std::move(node));
    }
    for (Graph::Output& output : graph_.outputs) {
      if (sources_.contains(output.value)) Provide(sources_[output.value]);
      output.value = Whole(output.value);
    }
    return emit_.status();
  }

 private:
  // A view of a gathered tensor is made for each reader.
  bool IsPutOff(NodeId id) const {
    return IsView(nodes_[id]) && views_.contains(nodes_[id].outputs[0]);
  }

  // Those whose wholes the node reads.
  std::vector<ValueId> ShardsOf(NodeId id) const {
    std::vector<ValueId> shards;
    if (sharded_.takes_shards[id] || IsPutOff(id)) return shards;
    for (const ValueId input : nodes_[id].inputs) {
      if (const auto source = sources_.find(input); source != sources_.end())
        shards.push_back(source->second);
    }
    return shards;
  }

  TensorType WholeType(ValueId shard) const {
    return {graph_.type(shard).dtype, sharded_.wholes.at(shard)};
  }

  // Those that are wanted again soonest, which are the last layers', stay for the shortest time.
  void ChooseKept(ShardedWeights& result) {
    Waves waves(sharding_.wave);
    std::vector<ValueId> again;
    for (const NodeId id : nodes_.ids()) {
      const std::vector<ValueId> shards = ShardsOf(id);
      if (!shards.empty()) waves.Advance();
      for (const ValueId shard : shards) {
        const bool is_at_hand = waves.IsAtHand(shard);
        if (!is_at_hand && waves.WasUsed(shard)) again.push_back(shard);
        waves.Use(shard, is_at_hand ? Bytes() : WholeType(shard).bytes());
      }
    }
    for (const ValueId shard : std::set(again.begin(), again.end()))
      result.keeping.most += WholeType(shard).bytes();
    const Bytes allowance = result.keeping.Allowance(sharding_.budget);
    for (const ValueId shard : again) {
      const Bytes size = WholeType(shard).bytes();
      if (result.kept + size <= allowance && kept_.insert(shard).second) result.kept += size;
    }
  }

  void Provide(ValueId shard) {
    const bool is_at_hand = waves_.IsAtHand(shard);
    // One that was kept fills a wave too, or later ones would come all the earlier.
    const bool gathers = !is_at_hand && !(waves_.WasUsed(shard) && kept_.contains(shard));
    const TensorType whole = WholeType(shard);
    waves_.Use(shard, is_at_hand ? Bytes() : whole.bytes());
    if (!gathers) return;

    const size_t wave = std::min(waves_.current(), first_readers_.size());
    const Value own = graph_.values[shard];
    emit_.BeginNode("gather " + own.name,
                    wave > 0 ? std::vector{first_readers_[wave - 1]} : std::vector<ValueId>());
    const Dims order = own.data ? own.data->layout().MemoryOrder() : AllAxes(whole.dims.size());
    const ValueId copy = emit_.Kernel(kernel_op::kCopy, {shard}, {{"order", order}}, own.type);
    const ValueId stacked = emit_.Kernel(
        kernel_op::kAllGather, {copy},
        {{"reduction", std::int64_t{0}}, {"root", std::int64_t{0}}, {kReadyAt, ready_++}},
        {whole.dtype, Concatenated({sharding_.ranks}, own.type.dims)});
    gathered_[shard] = JoinShards(emit_, stacked,
                                  ShardOf(whole.dims, 0, sharding_.ranks).value_or(Shard()), whole);
  }

  ValueId Whole(ValueId value) {
    if (!sources_.contains(value)) return value;
    std::vector<NodeId> views;
    for (ValueId next = value; views_.contains(next); next = nodes_[views.back()].inputs[0])
      views.push_back(views_[next]);
    value = gathered_[sources_[value]];
    for (const NodeId id : views | std::views::reverse) {
      Node view = nodes_[id];
      view.inputs = {value};
      value = view.outputs[0] =
          graph_.AddSymbolic(view.name, graph_.symbolic_type(view.outputs[0]));
      graph_.nodes.Add(std::move(view));
    }
    return value;
  }

  Graph& graph_;
  const ShardedNodes& sharded_;
  const WeightSharding& sharding_;
  const IdVector<NodeId, Node> nodes_;
  Emitter emit_;
  std::map<ValueId, ValueId>
      sources_;  // The shard behind itself, and behind each view of its whole.
  std::map<ValueId, NodeId> views_;
  std::set<ValueId> kept_;
  Waves waves_;
  std::vector<ValueId> first_readers_;  // Of each wave.
  std::map<ValueId, ValueId> gathered_;
  // Before any gradient that is ready at the same time, since the kernels wait for a gather.
  std::int64_t ready_ = std::numeric_limits<std::int32_t>::min();
};

}  // namespace

Bytes KeepingRule::Allowance(Bytes budget) const {
  if (budget == Bytes::Unlimited() || budget <= threshold) return {};
  return std::min(most, Bytes((budget - threshold).count() / 2));
}

Bytes KeepingRule::BudgetFor(Bytes rest) const {
  return rest + std::min(most, rest - std::min(rest, threshold));
}

Status GatherShards(Graph& graph, const ShardedNodes& sharded, const WeightSharding& sharding,
                    ShardedWeights& result) {
  return Gatherer(graph, sharded, sharding).Run(result);
}

}  // namespace greenroom
