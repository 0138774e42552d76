#pragma once

#include <vector>

#include "base/status.h"
#include "graph/ir/custom_op.h"
#include "session/c/greenroom.h"

namespace greenroom::c {

// One op, whatever follows it in its list.
Result<CustomOp> ReadCustomOp(const GrCustomOp* op);
Result<std::vector<CustomOp>> ReadCustomOps(const GrCustomOp* first);

}  // namespace greenroom::c
