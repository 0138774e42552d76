#pragma once

#include <set>

#include "base/status.h"
#include "base/worker_pool.h"
#include "graph/ir/graph.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// The first of `devices` that has a kernel for `node`, or an invalid id.
DeviceId DeviceFor(const Devices& devices, const Graph& graph, const Node& node);

// Refuses a graph with nodes that no device can run, and names them all.
Status CheckKernelsExist(const Devices& devices, const Graph& graph);

// What an accelerator and its host each hold.
struct Residency {
  bool ports_on_device = false;  // The graph's inputs and outputs.
  // The optimizer's variables that the host keeps, and updates together with their weights.
  std::set<ValueId> offloaded;
  bool marks_checks = false;  // Task::fallible is set even if no variable is updated.
};

// Those that an optimizer's update alone writes, beside a weight. `may_move` is asked about each.
std::set<ValueId> OptimizerState(const Graph& graph, const Device& host,
                                 FunctionRef<bool(const std::string& name)> may_move);

// Builds a kernel for each node. Layouts flow forward: a kernel is offered its inputs as they lie,
// and a copy is inserted only where it asks for another layout or runs on another device. It adds
// values to `graph` for those copies. A variable keeps the memory order of its first value.
//
// Operands that must be contiguous, and the parts of a Concat that would be, are computed straight
// into a group. One that cannot move there is copied. Custom ops share their work with `workers`.
Result<TaskGraph> BuildKernels(const Devices& devices, WorkerPool& workers, Graph& graph,
                               Residency residency = {});

}  // namespace greenroom
