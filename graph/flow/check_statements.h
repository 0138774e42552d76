#pragma once

#include "graph/flow/block.h"

namespace greenroom {

// Checks a statement that is no stage, once it has its bodies, and fills in its attributes'
// defaults and the outputs that its node leaves off. Its actor then trusts every count and
// attribute, but for the range of an axis.
Status CheckStatement(Statement& statement);

}  // namespace greenroom
