#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/ir/model.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// The types of the model's outputs, for `inputs` beside `constants`. It lowers the model for a few
// sizes of the open dimensions, and a dimension of an output is open if it differs between them.
// Returns nothing if the model cannot be lowered without data.
std::vector<InputSpec> OutputSpecs(const Model& model, const std::vector<InputSpec>& inputs,
                                   const std::map<std::string, Tensor>& constants = {});

// The outputs' types where every open size of `inputs` is `size`.
Result<std::vector<TensorType>> OutputTypesAt(const Model& model,
                                              const std::vector<InputSpec>& inputs,
                                              const std::map<std::string, Tensor>& constants,
                                              std::int64_t size);

}  // namespace greenroom
