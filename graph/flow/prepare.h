// Rewrites of a Model's graph that hold for all shapes, and so are done once for a dynamic session.
#pragma once

#include "graph/ir/emitter.h"

namespace greenroom {

// Turns what depends on constants alone into constants, as far as the limits on folding and
// `allowance`, which new memory is taken from, allow. A
// node that cannot be folded stays, and reports its error if it ever runs.
void FoldConstantNodes(Graph& graph, const Evaluator& evaluator, Bytes& allowance);

// See kRunCounter.
void AddRunCounters(Graph& graph);

// Lets readers skip Identity nodes, which may carry sequences.
void BypassIdentities(Graph& graph);

// Makes two nodes of each whose outputs' sizes depend on data; see OpDef::measure.
Status SplitMeasuredNodes(Graph& graph);

// Drops the nodes that nothing needs, and the data of the constants that they alone read. The graph
// has no variables.
void DropUnusedNodes(Graph& graph);

// Whether `node`, or one in its subgraphs, must run in the graph's order even if nothing reads it.
bool HasEffects(const Node& node);

// Such a node is not folded, and belongs in the stage of the kernel that reads its result.
bool DequantizesWeights(const Graph& graph, const Node& node);

}  // namespace greenroom
