// The operands and options of single ops. Engine::RunOp runs them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

struct OpValue;

// An input or a result of a single op. A result's type is known at once, and its elements once the
// op has run; it can feed later ops before that. It stays in the pool of its device, and counts
// against the budget, until its last copy goes, which may be after the engine. Thread-safe.
class OpTensor {
 public:
  // An optional input that is left out. It has no type and no elements.
  OpTensor() = default;
  // The caller's tensor, with no copy. An op reads it when it runs, so it must not change until the
  // engine's ops have drained. On an accelerator it must be dense, and its elements in place.
  OpTensor(Tensor tensor, std::string_view device = "cpu");  // NOLINT(google-explicit-constructor)

  bool given() const { return value_ != nullptr; }
  // Only for one that is given.
  DType dtype() const;
  const Dims& dims() const;
  std::string device() const;  // "cpu:0"

  // For a result, both drain the engine's ops, and fail as Engine::DrainOps does or if its op
  // failed. View gives the tensor's own memory, which may be an accelerator's. Read gives the same
  // on the host, and otherwise a copy.
  Result<Tensor> Read() const;
  Result<Tensor> View() const;

 private:
  friend struct OpValue;
  std::shared_ptr<OpValue> value_;
};

struct OpOptions {
  static constexpr size_t kMostOutputs = 65'536;

  size_t outputs = 1;
  // By default, the device of the first input that is on an accelerator; or else the host.
  std::string device;
  // Drains the engine's ops, this one included, before returning.
  bool wait = false;
};

struct OpStats {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;  // Each compiled an op.
  size_t cached = 0;
  size_t queued = 0;  // Ops that have not ended.
};

}  // namespace greenroom
