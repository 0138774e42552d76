// What an OpTensor hides.
#pragma once

#include <memory>
#include <optional>
#include <tuple>

#include "base/fork_witness.h"
#include "device/cpu/cpu_backend.h"
#include "session/eager/op_device.h"
#include "session/op_tensor.h"

namespace greenroom {

class OpQueue;

// Refuses a tensor that is only a type.
Status CheckStorage(const Tensor& tensor);

// What all the results of one output of a built op have in common.
struct ResultKind {
  TensorType type;
  DeviceName device;
  std::shared_ptr<Allocator> allocator;
  std::shared_ptr<OpDevice> accelerator;  // Null on the host.
  std::weak_ptr<OpQueue> queue;
  ForkWitness witness;
};

// Either the caller's tensor or a result. The thread that serves the queue writes a result's
// `data`, `block` and `status`; other threads read them only after a drain.
struct OpValue {
  struct Lent {
    Tensor tensor;
    DeviceName device;
    bool dense;
  };

  OpValue() = default;
  OpValue(const OpValue&) = delete;
  OpValue& operator=(const OpValue&) = delete;
  ~OpValue() {
    if (block.data != nullptr && !kind->witness.forked())
      std::ignore = kind->allocator->Free(block);
  }

  // Null for an input that is left out.
  static OpValue* Of(const OpTensor& tensor) { return tensor.value_.get(); }
  static OpTensor NewResult(const std::shared_ptr<const ResultKind>& kind) {
    OpTensor tensor;
    tensor.value_ = std::make_shared<OpValue>();
    tensor.value_->kind = kind;
    return tensor;
  }

  DType dtype() const { return lent ? lent->tensor.dtype() : kind->type.dtype; }
  const Dims& dims() const { return lent ? lent->tensor.dims() : kind->type.dims; }
  const DeviceName& device() const { return lent ? lent->device : kind->device; }
  bool on_host() const {
    return lent ? lent->device.backend == kCpuBackend : kind->accelerator == nullptr;
  }

  std::optional<Lent> lent;
  std::shared_ptr<const ResultKind> kind;
  std::byte* data = nullptr;
  Block block;
  Status status;
};

}  // namespace greenroom
