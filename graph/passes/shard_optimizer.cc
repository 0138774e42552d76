#include <utility>

#include "base/errors.h"
#include "graph/ir/op_context.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/data_parallel.h"
#include "graph/passes/shard_views.h"

namespace greenroom {
namespace {

class OptimizerSharder {
 public:
  OptimizerSharder(Graph& graph, int rank, int ranks)
      : graph_(graph),
        rank_(rank),
        ranks_(ranks),
        uses_(graph.UseCounts()),
        emit_(graph, FoldNothing) {}

  Result<std::map<std::string, Dims>> Run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const std::optional<Shard> shard =
          IsOptimizerUpdate(node) ? ShardOf(graph_.type(node.inputs[0]).dims, rank_, ranks_)
                                  : std::nullopt;
      if (shard) {
        GR_TRY(Rewrite(node, *shard).In(node.Describe()));
      } else {
        graph_.nodes.Add(std::move(node));
      }
    }
    return std::move(wholes_);
  }

 private:
  Status Rewrite(Node update, const Shard& shard) {
    const ValueId weight = update.inputs[0];
    const ValueId updated = update.outputs[0];
    const TensorType whole = graph_.type(weight);
    const std::optional<Tensor> initial = graph_.values[weight].data;
    if (!initial) return Unsupported("its weight is updated twice, so it cannot be sharded");
    for (size_t i = 1; i < update.in_place; ++i)
      GR_TRY(CutState(update.inputs[i], update.outputs[i], shard));

    // The weight changes only when all of it has arrived, so the rank updates a copy of its part.
    emit_.BeginNode(update.name, update.after);
    const auto part_of = [&](ValueId value) {
      return emit_.Slice(value, shard.axis, shard.start, shard.count);
    };
    const ValueId slice = part_of(weight);
    const TensorType part = emit_.type(slice).Fix();
    update.inputs[0] =
        emit_.Kernel(kernel_op::kCopy, {slice}, {{"order", initial->layout().MemoryOrder()}}, part);
    update.inputs[update.in_place] = part_of(update.inputs[update.in_place]);
    const ValueId own = update.outputs[0] = graph_.AddComputed(update.name, part);
    graph_.nodes.Add(std::move(update));

    const ValueId stacked = emit_.Kernel(
        kernel_op::kAllGather, {own}, {{"reduction", std::int64_t{0}}, {"root", std::int64_t{0}}},
        {part.dtype, Concatenated({ranks_}, part.dims)});
    emit_.Assign(weight, JoinShards(emit_, stacked, shard, whole));
    GR_TRY(emit_.status());
    graph_.nodes.back().outputs[0] = updated;
    return {};
  }

  Status CutState(ValueId before, ValueId after, const Shard& shard) {
    Value& state = graph_.values[before];
    if (!state.data || uses_[before] != 1 || uses_[after] != 0) {
      return Unsupported("another node uses its state {}, so that cannot be sharded",
                         Quoted(state.name));
    }
    wholes_[state.name] = state.type.dims;
    state.data = state.data->View(shard.Within(state.data->layout()));
    graph_.values[after].type = state.type = state.data->type();
    return {};
  }

  Graph& graph_;
  const int rank_;
  const int ranks_;
  const IdVector<ValueId, std::uint32_t> uses_;
  Emitter emit_;
  std::map<std::string, Dims> wholes_;
};

}  // namespace

Result<std::map<std::string, Dims>> ShardOptimizer(Graph& graph, int rank, int ranks) {
  return OptimizerSharder(graph, rank, ranks).Run();
}

}  // namespace greenroom
