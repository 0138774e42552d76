// What a file says about itself, apart from the keys of format_keys.h.
#pragma once

#include <onnx/onnx_pb.h>

#include "graph/ir/model.h"

namespace greenroom {

ModelMetadata ReadModelMetadata(const onnx::ModelProto& model);
// An empty producer or graph name leaves the one that `model` has.
void WriteModelMetadata(const ModelMetadata& metadata, onnx::ModelProto& model);

}  // namespace greenroom
