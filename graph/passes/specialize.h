#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/ir/emitter.h"
#include "graph/ir/graph.h"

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
Result<Graph> Specialize(const Graph& model, const InputBindings& bindings, Evaluator evaluator,
                         int ranks = 1);

// Digests of what specialisation found a value to be, to compare with another's.
struct ValueFacts {
  size_t type = 0;
  size_t contents = 0;  // Of a constant that is small.
  bool is_constant = false;
};

// The same for the types of `inputs`, which are in order, and for the values of those that decide
// shapes, which are copied. `facts`, unless null, gets an entry for each of the model's values.
Result<Graph> SpecializeFor(const Graph& model, std::span<const Tensor> inputs, Evaluator evaluator,
                            IdVector<ValueId, ValueFacts>* facts = nullptr, int ranks = 1);

// The model's inputs with what `bindings` say of their shapes filled in.
Result<std::vector<InputSpec>> NarrowInputs(const std::vector<InputSpec>& specs,
                                            const InputBindings& bindings);

}  // namespace greenroom
