// Ops that the host supplies, with their own shape inference and kernels.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/status.h"
#include "graph/ir/attributes.h"
#include "graph/tensor/tensor_type.h"

namespace greenroom {

struct OpDef;

// Every tensor is dense and row-major, in the memory of the op's back end.
struct CustomLaunch {
  std::span<void* const> inputs;  // Read-only.
  std::span<void* const> outputs;
  void* workspace = nullptr;
  void* stream = nullptr;  // Where to queue the work: a cudaStream_t on CUDA, null on the CPU.
};

// One node's work, for fixed types and shapes.
struct CustomKernel {
  std::vector<TensorType> outputs;
  Bytes workspace;  // From the pool, and counted against the budget.
  // Called on any thread, by several at once if runs overlap. An error or exception fails the step.
  std::function<Status(const CustomLaunch&)> launch;
};

struct CustomOp {
  std::string name;
  // On another back end than the session's it must be "cpu", and then runs behind copies.
  std::string backend = "cpu";
  // Such nodes run in the graph's order, even if nothing reads their results.
  bool has_side_effects = false;
  // Called for each node when a graph is compiled.
  std::function<Result<CustomKernel>(const std::vector<TensorType>& inputs, const Attributes&)>
      prepare;
  // Optional: the op that gives this one's gradient, with the same attributes. It reads the node's
  // inputs, its outputs, and the gradient of each floating-point output. It gives the gradient of
  // each floating-point input.
  std::shared_ptr<const CustomOp> gradient;
};

// For the engine's own layers: a node's kernel, and the definition that makes it.
struct BoundCustomKernel {
  std::string backend;
  bool has_side_effects = false;
  CustomKernel kernel;
  std::shared_ptr<const CustomOp> gradient;
  Attributes gradient_attributes;
};
std::shared_ptr<const OpDef> DefineCustomOp(CustomOp op);

}  // namespace greenroom
