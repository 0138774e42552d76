#pragma once

#include <memory>

#include "graph/ir/op_def.h"

namespace greenroom {

// RegexFullMatch. It stands apart from the built-in ops, because RE2 needs protobuf's libraries.
std::shared_ptr<const OpDef> RegexOp();

}  // namespace greenroom
