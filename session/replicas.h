// Data-parallel training from C++: see docs/data-parallel.md.
#pragma once

#include "base/status.h"
#include "device/collective/communicator.h"  // IWYU pragma: export
#include "device/collective/providers.h"     // IWYU pragma: export

namespace greenroom {

class Session;

// Gives every rank the variables of rank 0, but for sharded ones. All ranks call it, between runs.
// It refuses ranks whose variables differ in their names or types.
Status BroadcastVariables(Session& session, Communicator& communicator);

}  // namespace greenroom
