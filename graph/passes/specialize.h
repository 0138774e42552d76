#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/status.h"
#include "graph/emitter.h"
#include "graph/graph.h"

namespace greenroom {

// What compilation knows of the inputs beyond the model's declarations.
struct InputBindings {
  std::map<std::string, std::int64_t> dims;  // Sizes of named dimensions.
  std::map<std::string, Dims> shapes;        // Whole shapes, by input.
  std::map<std::string, Tensor> values;      // Inputs that become constants.
};

// Turns a Model's graph into a kernel graph for one set of input shapes. In a single walk it checks
// each node, infers its types, lowers it to kernel ops and views, and folds constants, because each
// of these needs the others' results for the nodes before.
Result<Graph> Specialize(const Graph& model, const InputBindings& bindings, Evaluator evaluator);

}  // namespace greenroom
