#pragma once

#include <onnx/onnx_pb.h>

#include <span>
#include <string>

#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// A tensor of a model that is being saved, and its message, which has no data yet.
struct PendingTensor {
  onnx::TensorProto* proto;
  Tensor value;
};

// Replaces the model at `path`, whole or not at all. The tensors go into `model`, or, if they are
// large or `mappable`, into one file beside it. That file's name holds its checksum, so the old
// model keeps its own weights until the moment that it is replaced.
Status WriteWithWeights(const std::string& path, onnx::ModelProto& model,
                        std::span<const PendingTensor> tensors, bool mappable);

}  // namespace greenroom
