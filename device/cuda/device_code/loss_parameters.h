#pragma once

#include <cstdint>

#include "device/cuda/device_code/gather_parameters.h"
#include "device/cuda/device_code/line_parameters.h"

namespace greenroom::cuda {

// For the loss and for its gradient. Everything is dense.
struct CrossEntropyParameters {
  LineOperands operands;  // The logits, a row for each line, and their gradient.
  const std::int64_t* target;
  std::int64_t ignore_index;
  float* loss;  // The gradient reads dloss here.
  float* lse;   // Not for the gradient.
  FaultFields fault;
};

}  // namespace greenroom::cuda
