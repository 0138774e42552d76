#pragma once

#include <span>
#include <vector>

#include "graph/flow/block.h"

namespace greenroom {

// Some of a Model's graph as a graph of its own. It has copies of the constants that it reads.
struct Excerpt {
  Graph graph;
  std::vector<ValueId> inputs;  // What its ports are in the whole.
  std::vector<ValueId> outputs;
};

// `nodes` are ascending. Their results become outputs if they are `wanted`. Values are numbered in
// the order of their first mention, so excerpts that are wired alike have the same ids.
Excerpt TakeExcerpt(const Graph& graph, std::span<const NodeId> nodes,
                    const IdVector<ValueId, bool>& wanted);

// Makes a statement of each control-flow, sequence or optional node, without its bodies, and a
// stage of the other nodes at each position. No node's position is below that of a node that it
// depends on.
FlowBlock CutAt(const Graph& graph, const IdVector<NodeId, size_t>& positions);

}  // namespace greenroom
