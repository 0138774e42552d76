// Between a tensor and the ranks' Shards of it, which are stacked along a new first axis.
#pragma once

#include "graph/ir/emitter.h"
#include "graph/tensor/shard.h"

namespace greenroom {

ValueId StackShards(Emitter& emit, ValueId whole, const Shard& shard, int ranks);
// Where shards overlap, only their owner's elements count.
ValueId JoinShards(Emitter& emit, ValueId stacked, const Shard& shard, const TensorType& whole);

}  // namespace greenroom
