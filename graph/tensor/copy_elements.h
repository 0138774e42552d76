#pragma once

#include "graph/tensor/tensor.h"

namespace greenroom {

// Both have one type, and any strides and alignment.
void CopyElements(const Tensor& to, const Tensor& from);

// Whether the two are equal, both floating-point or both integers.
bool DifferOnlyInWidth(DType a, DType b);
// Between two such types. Floats are rounded, and an integer that does not fit is refused.
Result<Tensor> ConvertWidth(const Tensor& from, DType to);

}  // namespace greenroom
