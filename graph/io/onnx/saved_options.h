// The options of a saved executable, as its model's metadata.
#pragma once

#include <onnx/onnx_pb.h>

#include <memory>

#include "base/status.h"
#include "graph/ir/precompiled.h"

namespace greenroom {

void WriteSavedOptions(const Precompiled& saved, onnx::ModelProto& model);
// Null for any other model.
Result<std::shared_ptr<Precompiled>> ReadSavedOptions(const onnx::ModelProto& model);

}  // namespace greenroom
