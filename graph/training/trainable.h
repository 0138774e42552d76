// From a graph for inference to one for training.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Makes variables of the initializers in `variables`. With `training_mode`, Dropout drops, and
// BatchNormalization uses each batch's statistics and keeps its running ones as variables.
Status MakeTrainable(Graph& graph, const std::vector<std::string>& variables, bool training_mode);

}  // namespace greenroom
