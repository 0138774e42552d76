#pragma once

#include <cstdint>

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// One of `steps` training steps for `model`. It gives the loss, the learning rate and,
// if it clips, the gradients' norm.
Result<Model> BuildStep(const Model& model, const TrainOptions& options, const TensorType& labels,
                        std::int64_t steps);

}  // namespace greenroom::runner
