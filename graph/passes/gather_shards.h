// The second half of ShardWeights.
#pragma once

#include <map>

#include "graph/passes/data_parallel.h"

namespace greenroom {

struct ShardedNodes {
  std::map<ValueId, Dims> wholes;       // Of the values that now are a rank's shard.
  IdVector<NodeId, bool> takes_shards;  // For the other nodes, such a value stands for its whole.
};

// Gives those other nodes, and the graph's outputs, gathered tensors. They come in waves, each of
// which leaves when the kernels reach the one before it. A tensor that is wanted again much later
// is gathered again, unless the rule keeps it. It fills in `result.keeping.most` and `result.kept`.
Status GatherShards(Graph& graph, const ShardedNodes& sharded, const WeightSharding& sharding,
                    ShardedWeights& result);

}  // namespace greenroom
