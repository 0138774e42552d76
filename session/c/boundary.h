// What the functions of the C interface share: the handles behind several of them, and the way that
// a result crosses into C.
#pragma once

#include <memory>
#include <span>

#include "base/fork_witness.h"
#include "base/function_ref.h"
#include "session/c/arguments.h"
#include "session/c/dlpack_tensors.h"
#include "session/c/greenroom.h"
#include "session/engine.h"

struct GrEngine {
  greenroom::Engine engine;
  greenroom::ForkWitness witness;
};

struct GrModel {
  greenroom::Model model;
};

struct GrCommunicator {
  std::shared_ptr<greenroom::Communicator> communicator;
};

struct GrSession {
  // The ports of one kind, as GrSessionPorts gives them.
  struct Ports {
    explicit Ports(std::vector<greenroom::TensorInfo> ports);

    const std::vector<greenroom::TensorInfo> infos;
    std::vector<const char*> names;
    std::vector<DLTensor> types;
  };

  GrSession(greenroom::Session compiled, DLDevice on);

  greenroom::Session session;
  const DLDevice device;
  const Ports ports[3];
  const greenroom::ForkWitness witness{};
};

// For a parameter through which a function gives a handle or a tensor. It comes before all else
// that can fail.
#define GR_CLEAR(result) \
  GR_NOT_NULL(result);   \
  *(result) = {}

namespace greenroom::c {

// Runs the body of an exported function. No exception gets past it.
GrStatus* Call(FunctionRef<Status()> body) noexcept;

// As GR_CLEAR, for an array.
template <class T>
Result<std::span<T>> Cleared(T* results, size_t count, std::string_view name) {
  GR_ASSIGN(const std::span<T> all, Array(results, count, name));
  std::ranges::fill(all, T{});
  return all;
}

}  // namespace greenroom::c
