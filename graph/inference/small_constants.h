#pragma once

#include <vector>

#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

// An Evaluator that needs no device. It computes only what models do to shapes: it joins short
// tensors, and does arithmetic on short lists of integers. All else is kUnsupported.
Result<std::vector<Tensor>> EvaluateSmallConstants(const Graph& graph, const Node& node);

}  // namespace greenroom
