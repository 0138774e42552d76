#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/ir/emitter.h"
#include "graph/ir/graph.h"
#include "graph/shape/signature.h"

namespace greenroom {

// What compilation knows of the inputs beyond the model's declarations.
struct InputBindings {
  std::map<std::string, std::int64_t> dims;  // Sizes of named dimensions.
  std::map<std::string, Dims> shapes;        // Whole shapes, by input.
  std::map<std::string, Tensor> values;      // Inputs that become constants.
  std::map<std::string, DimRange> ranges;    // Of named dimensions that stay open.
};

// Turns a Model's graph into a kernel graph for one set of input shapes. In a single walk it checks
// each node, infers its types, lowers it to kernel ops and views, and folds constants, because each
// of these needs the others' results for the nodes before.
Result<Graph> Specialize(const Graph& model, const InputBindings& bindings, Evaluator evaluator,
                         Target target = {});

// The same for all the inputs that pass the guards which it leaves in the signature's symbols, and
// so for its examples. With `generalizes`, the hints are then typical sizes instead of those.
Result<Graph> SpecializeFor(const Graph& model, const Signature& signature,
                            const Evaluator& evaluator, Target target = {},
                            bool generalizes = true);

// The model's inputs with what `bindings` say of their shapes filled in.
Result<std::vector<InputSpec>> NarrowInputs(const std::vector<InputSpec>& specs,
                                            const InputBindings& bindings);

}  // namespace greenroom
