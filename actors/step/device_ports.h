#pragma once

#include <vector>

#include "graph/tensor/tensor.h"

namespace greenroom {

struct StepState;

// The inputs and outputs of a program that has them on its accelerator. The caller's device memory
// is used where it lies, and other tensors are copied on the side stream.
class DevicePorts {
 public:
  // Before the step's first arrows, and after the side stream has waited for the host's work.
  Status Bind(StepState& step);
  // After its last free, whether or not it failed. Gives no outputs if they were bound.
  Result<std::vector<Tensor>> Collect(StepState& step);

  // Whether the step has to wait for the side stream.
  bool has_copies() const { return !copies_.empty(); }

 private:
  std::vector<Tensor> copies_;  // Of inputs.
};

}  // namespace greenroom
