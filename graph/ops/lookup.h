#pragma once

#include "graph/ir/op_context.h"

namespace greenroom {

// For each element of `x`, its last position in the vector `keys`, or else the number of keys. With
// `required` that fails the run instead. NaN finds NaN.
ValueId PositionsIn(OpContext& op, const Tensor& keys, ValueId x, bool required = false);

}  // namespace greenroom
