// Files of opsets that are older or newer than those which the op definitions follow.
#pragma once

#include <onnx/onnx_pb.h>

#include "base/status.h"

namespace greenroom {

// Relabels the model and its functions with the nearest opset from kOldestOpset to kNewestOpset, if
// each of their ops means the same there. Otherwise it names the ops that do not.
Status MoveToNearestOpset(onnx::ModelProto& model);

}  // namespace greenroom
