#pragma once

#include <functional>
#include <vector>

#include "base/errors.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Computes the outputs of `node`, a kernel op of `graph` whose inputs are all constants. It returns
// kUnsupported to leave the node for run time.
using Evaluator = std::function<Result<std::vector<Tensor>>(const Graph& graph, const Node& node)>;

inline Result<std::vector<Tensor>> FoldNothing(const Graph& /*graph*/, const Node& /*node*/) {
  return Unsupported("nothing is folded here");
}

}  // namespace greenroom
