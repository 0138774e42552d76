// NumPy's .npy format.
#pragma once

#include <string>

#include "base/status.h"
#include "graph/tensor.h"

namespace greenroom {

// Reads format versions 1 to 3, in either element order and either byte order.
Result<Tensor> ReadNpy(const std::string& path);

// The contents of a version 1 file. NumPy has no bfloat16, so that type is refused.
Result<std::string> EncodeNpy(const Tensor& tensor);

}  // namespace greenroom
