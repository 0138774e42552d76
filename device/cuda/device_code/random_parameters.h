// Parameters of the kernels that draw random numbers.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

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
