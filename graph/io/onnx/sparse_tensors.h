#pragma once

#include <onnx/onnx_pb.h>

#include <string>

#include "base/status.h"

namespace greenroom {

// Replaces every sparse initializer, and every Constant's sparse_value, with a dense tensor. `file`
// is the one that the model came from.
Status DensifySparseTensors(onnx::ModelProto& model, const std::string& file);

}  // namespace greenroom
