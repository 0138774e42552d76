// Rewrites of a kernel graph for several ranks, in the order in which they apply.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/bytes.h"
#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Among several ranks, Specialize gives each collective and update this attribute: the place in the
// model of the node that computes its operand. Unlike a place among the kernels, it is the same for
// all shapes, and so on ranks whose batches differ.
inline constexpr const char* kReadyAt = "ready_at";

// That attribute, or the latest time for a node without it.
std::int64_t ReadyAt(const Node& node);

// Gives the rank random numbers of its own from the key that all ranks share.
void SeparateRandomStreams(Graph& graph, int rank);

// Adds a collective wherever an update would read what differs between ranks, unless the graph has
// one there: the mean of a gradient or of an assigned value, or rank 0's if it is not
// floating-point. The graph's outputs in `outputs` become means too. The variables in `own` are
// meant to differ.
Status KeepReplicasEqual(Graph& graph, const std::set<std::string>& outputs,
                         const std::set<std::string>& own);

// Cuts the state of each optimizer update down to the rank's Shard. The rank updates that part of
// the weight, and gathers the rest. Returns the whole shapes of the variables that it has cut.
Result<std::map<std::string, Dims>> ShardOptimizer(Graph& graph, int rank, int ranks);

// Which gathered weights stay for their next use. Every rank must choose alike, whatever its batch,
// so it goes by the budget alone: they take half of what that has above `threshold`.
struct KeepingRule {
  Bytes threshold;
  Bytes most;  // All that would be gathered again.

  Bytes Allowance(Bytes budget) const;
  // The budget that leaves `rest` beside its allowance.
  Bytes BudgetFor(Bytes rest) const;
};

struct WeightSharding {
  int rank = 0;
  int ranks = 1;
  // By default: those that gradients update, their state, and large ones that nothing updates.
  std::optional<std::set<std::string>> variables;
  Bytes wave;  // So much is gathered while the kernels work on as much.
  Bytes budget;
};

struct ShardedWeights {
  std::map<std::string, Dims> wholes;
  KeepingRule keeping;
  Bytes kept;
};

// Cuts variables down to the rank's Shard. Gradients are scattered, and what updates the variables
// works on shards. Any other node reads a tensor that is gathered shortly before it.
Result<ShardedWeights> ShardWeights(Graph& graph, const WeightSharding& sharding);

// The bytes that a rank sends in the graph's collectives, if each takes the fewest that it can.
Bytes BytesSent(const Graph& graph, int ranks);

// Merges independent collectives of one kind, in the order of ReadyAt, up
// to `size`. That order becomes the nodes'. Each gets two more attributes: `backend`, which says
// where it runs, and `members`, a digest of the merged nodes' names. Returns how many remain.
size_t BucketCollectives(Graph& graph, Bytes size, const std::string& backend);

}  // namespace greenroom
