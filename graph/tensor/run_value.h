#pragma once

#include <variant>
#include <vector>

#include "graph/tensor/tensor.h"

namespace greenroom {

// Tensors of one element type.
using Sequence = std::vector<Tensor>;

// What a model takes or gives. An optional is std::monostate while it is empty, and otherwise the
// tensor or the sequence itself. A map is a Sequence of two vectors: its keys and its values. So
// are maps with the same keys, whose values are then the rows of a matrix.
using RunValue = std::variant<std::monostate, Tensor, Sequence>;

}  // namespace greenroom
