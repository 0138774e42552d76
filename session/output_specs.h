#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/ir/model.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// The types of the model's outputs, for `inputs` beside `constants`. Where inputs have open sizes,
// only TypeInference calls a size fixed. An output that it cannot tell takes its element type and
// rank from lowering the whole model. Returns nothing if that needs data.
std::vector<InputSpec> OutputSpecs(const Model& model, const std::vector<InputSpec>& inputs,
                                   const std::map<std::string, Tensor>& constants = {});

// The outputs' types where every open size of `inputs` is `size`.
Result<std::vector<TensorType>> OutputTypesAt(const Model& model,
                                              const std::vector<InputSpec>& inputs,
                                              const std::map<std::string, Tensor>& constants,
                                              std::int64_t size);

}  // namespace greenroom
