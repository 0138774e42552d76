#pragma once

#include "graph/ir/graph.h"

namespace greenroom {

// The definitions take older spellings at any opset, such as `axes` as an attribute, and ONNX does
// not. This gives the same graph, spelled as each node's opset has it.
Result<Graph> InStandardForm(Graph graph);

}  // namespace greenroom
