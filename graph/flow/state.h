// State: outputs of a model that feed its inputs on the next run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

struct StateLink {
  size_t output;
  size_t input;
  // Set if the output is the input with more along this axis, as a key-value cache is.
  std::optional<size_t> growing_axis;
};

// `names` has an input for each output. `inputs` are the model's, with all that is known of their
// shapes. The links are in the order of their inputs.
Result<std::vector<StateLink>> LinkState(const Graph& model, const std::vector<InputSpec>& inputs,
                                         const std::map<std::string, std::string>& names);

// Its caches come out as if they had been empty, whatever their other sizes are.
Graph WithoutPasts(Graph model, const std::vector<StateLink>& links);

// Gives each input and output that grows the shape [1, growing axis, the other axes], so that what
// it had stays at the start of its memory. The first axis keeps the length from passing for a
// batch.
void PutGrowingAxesFirst(Graph& model, const std::vector<StateLink>& links);

}  // namespace greenroom
