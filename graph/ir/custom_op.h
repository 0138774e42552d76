// Ops that the host supplies, with their own shape inference and kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/function_ref.h"
#include "base/status.h"
#include "graph/ir/attributes.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

struct OpDef;
class WorkerPool;

// Every tensor is dense and row-major, in the memory of the op's back end.
struct CustomLaunch {
  std::span<void* const> inputs;  // Read-only.
  std::span<void* const> outputs;
  void* workspace = nullptr;
  void* stream = nullptr;  // Where to queue the work: a cudaStream_t on CUDA, null on the CPU.
  WorkerPool* workers = nullptr;  // For the two functions below.

  // How many threads the engine has, the calling one included.
  int threads() const;
  // Calls `task` once with each index from 0 to `count` - 1, on this thread and on the engine's
  // idle ones, and returns when all calls have. Tasks must not wait for each other, since one
  // thread may run them all. If a task throws, some may be left out, and the error is returned.
  Status ParallelFor(std::int64_t count, FunctionRef<void(std::int64_t index)> task) const;
};

// The types of a node's inputs, and the values of those that are known at compile time.
struct CustomInputs : std::vector<TensorType> {
  using vector::vector;
  // NOLINTNEXTLINE(google-explicit-constructor)
  CustomInputs(std::vector<TensorType> types) : vector(std::move(types)) {}

  // Null unless that input is a constant. The tensor is on the host, with any strides, and a copy
  // of it may be kept.
  const Tensor* constant(size_t input) const {
    return input < constants.size() && constants[input] ? &*constants[input] : nullptr;
  }

  std::vector<std::optional<Tensor>> constants;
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
  // Gives a node's output types and its kernel. It is called when a graph is compiled, and also
  // wherever types are inferred, which may be with trial values for open sizes.
  std::function<Result<CustomKernel>(const CustomInputs& inputs, const Attributes&)> prepare;
  // The inputs from this index on decide shapes, as a Reshape's second input does. `prepare` always
  // gets their values: other values mean another compilation.
  std::optional<size_t> first_static_input;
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
