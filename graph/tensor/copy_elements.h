#pragma once

#include "graph/tensor/tensor.h"

namespace greenroom {

// Both have one type, and any strides and alignment.
void CopyElements(const Tensor& to, const Tensor& from);

}  // namespace greenroom
