#pragma once

#include "actors/flow/flow_value.h"
#include "actors/flow/host_tensors.h"
#include "graph/flow/block.h"

namespace greenroom {

// Runs an op on sequences or optionals. None of them takes long enough to be worth a message.
Result<FlowValues> RunValueOp(const Statement& statement, FlowValues inputs,
                              const HostTensors& host);

}  // namespace greenroom
