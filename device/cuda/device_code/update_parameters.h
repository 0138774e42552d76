// Parameters of the optimizers' updates.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

inline constexpr int kMostUpdateOperands = 4;

struct UpdateParameters {
  Groups groups;
  Shape<kAllAxes> rows;
  DType dtype = DType::kFloat32;
  void* operands[kMostUpdateOperands];  // The variables, then the gradient.
  Strides<kAllAxes> strides[kMostUpdateOperands];
  const void* rates;  // Dense, in the compute type.
};
using AdamUpdateParameters = UpdateParameters;
using MomentumUpdateParameters = UpdateParameters;

inline constexpr int kMostUpdatedTensors = 64;

// The operands of each tensor are dense in one order. The tensors' vectors are numbered end to end.
struct UpdatesParameters {
  struct Tensor {
    void* operands[kMostUpdateOperands];
    const void* rates;
    std::int64_t elements;
    std::int64_t first_vector;
  };

  DType dtype = DType::kFloat32;
  int count;
  std::int64_t vectors;
  Tensor tensors[kMostUpdatedTensors];
};
using AdamUpdatesParameters = UpdatesParameters;
using MomentumUpdatesParameters = UpdatesParameters;

}  // namespace greenroom::cuda
