#pragma once

#include "device/device.h"
#include "graph/ir/emitter.h"

namespace greenroom {

// Folds constants with the very kernels that would compute them at run time. `host` must outlive
// the evaluator.
Result<Evaluator> MakeEvaluator(Device& host);

}  // namespace greenroom
