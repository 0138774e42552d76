#pragma once

#include "base/status.h"
#include "graph/ir/graph.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// The first of `devices` that has a kernel for `node`, or an invalid id.
DeviceId DeviceFor(const Devices& devices, const Graph& graph, const Node& node);

// Refuses a graph with nodes that no device can run, and names them all.
Status CheckKernelsExist(const Devices& devices, const Graph& graph);

// Where the graph's inputs and outputs are.
enum class Ports : std::uint8_t {
  kOnHost,
  kBehindTransfers,  // On the host, where only transfers to and from the first device touch them.
  kOnDevice,
};

// Builds a kernel for each node. Layouts flow forward: a kernel is offered its inputs as they lie,
// and a copy is inserted only where it asks for another layout or runs on another device. It adds
// values to `graph` for those copies. A variable keeps the memory order of its first value.
//
// Operands that must be contiguous, and the parts of a Concat that would be, are computed straight
// into a group. One that cannot move there is copied.
Result<TaskGraph> BuildKernels(const Devices& devices, Graph& graph, Ports ports = Ports::kOnHost);

}  // namespace greenroom
