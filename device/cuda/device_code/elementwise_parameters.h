// What a compiled elementwise chain learns at its launch: addresses, sizes and strides.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"

namespace greenroom::cuda {

inline constexpr int kElementwiseAxes = 8;

// What a chain raises for a divisor of 0.
inline constexpr std::int64_t kDividedByZero = 2;

struct ChainInput {
  const void* data;
  Strides<kElementwiseAxes> strides;
};

// The inputs come last, so the parameters for many begin with those for fewer.
template <int kInputs>
struct ChainParameters {
  Groups groups;
  Shape<kElementwiseAxes> rows;
  void* output;         // Dense. It may also be an input with the same strides.
  std::int64_t* fault;  // IndexFault::raised, if a step divides integers.
  ChainInput inputs[kInputs];
};

}  // namespace greenroom::cuda
