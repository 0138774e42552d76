#pragma once

#include <functional>
#include <vector>

#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Computes the outputs of `node`, a kernel op of `graph` whose inputs are all constants. It returns
// kUnsupported to leave the node for run time.
using Evaluator = std::function<Result<std::vector<Tensor>>(const Graph& graph, const Node& node)>;

}  // namespace greenroom
