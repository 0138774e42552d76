#pragma once

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "device/registry.h"
#include "program/program.h"
#include "session/eager/op_value.h"

namespace greenroom {

// One op, compiled for fixed types and shapes, with its inputs and outputs on its own device.
// Immutable once it is built. `registry` must outlive it.
struct BuiltOp {
  explicit BuiltOp(DeviceRegistry& owner) : registry(owner), graph(owner.NewGraphId()) {}
  BuiltOp(const BuiltOp&) = delete;
  BuiltOp& operator=(const BuiltOp&) = delete;
  ~BuiltOp() { std::ignore = registry.ClearGraph(graph); }

  DeviceRegistry& registry;
  const GraphId graph;
  std::string name;
  IdVector<DeviceId, std::shared_ptr<OpDevice>> devices;  // As the program's.
  std::unique_ptr<const Program> program;
  // For each of the program's inputs, its place among the op's. The others were left out, or are
  // compiled in because they decide shapes.
  std::vector<size_t> operands;
  std::vector<std::shared_ptr<const ResultKind>> results;
  Bytes constants;     // What it holds of the pools.
  bool quick = false;  // Launching it takes less time than waking a thread.
};

// One call of a built op.
struct OpJob {
  // Memory that the job needs until it ends.
  struct Loan {
    Allocator* allocator;
    Block block;
  };

  std::shared_ptr<const BuiltOp> op;
  std::vector<OpTensor> inputs;
  std::vector<OpTensor> outputs;
  std::vector<Loan> loans;
  std::vector<Tensor> downloads;  // Inputs on their way from another accelerator.
  Status status;
  bool ended = false;
};

}  // namespace greenroom
