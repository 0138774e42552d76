// ONNX stores elements of 4 and 2 bits several to a byte, the first in the lowest bits. In memory
// each has a byte of its own.
#pragma once

#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// A vector of bytes for such elements, and otherwise `type` itself.
TensorType PackedType(const TensorType& type);

// A dense tensor of the PackedType, whose bytes are what a file holds.
Result<Tensor> Packed(const Tensor& tensor);
// `packed` is dense and has the PackedType of `type`.
Result<Tensor> Unpacked(const Tensor& packed, const TensorType& type);

}  // namespace greenroom
