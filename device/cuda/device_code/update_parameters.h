// Parameters of the kernels that visit each element once: the optimizer updates and random numbers.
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

// What selects an op's draws; see graph/kernel_ops/training_ops.h.
struct RandomSource {
  const std::int64_t* key;  // Dense.
  std::uint32_t stream;
  float ratio;
};

// It walks the output's memory, whatever the order of its axes.
struct RandomParameters {
  Groups groups;
  Shape<kAllAxes> rows;
  DType dtype = DType::kFloat32;
  const void* input;  // Null for the draws themselves.
  void* output;
  Strides<kAllAxes> input_strides;
  Strides<kAllAxes> row_major;
  RandomSource source;
};

}  // namespace greenroom::cuda
