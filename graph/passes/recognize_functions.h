#pragma once

#include <optional>

#include "graph/passes/patterns.h"

namespace greenroom {

// If `node` is the last step of a GELU, a Swish or a layer normalisation that is spelt out: one
// node that gives the same result.
std::optional<Node> RecognizeFunction(const Patterns& patterns, const Node& node);

}  // namespace greenroom
