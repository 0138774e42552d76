// An Expression as the elementwise kernels interpret it.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/ir/expression.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

inline constexpr int kElementwiseThreads = 128;
inline constexpr int kElementwiseAxes = 8;

// A thread keeps its live values in slots of shared memory, because an array of its own that is
// indexed at run time would lie in local memory. More slots would leave room for fewer threads.
inline constexpr int kSlots = 8;
// In place of a slot: the latest result, which stays in registers.
inline constexpr std::uint8_t kLatest = kSlots;

// What such a step raises for a divisor of 0.
inline constexpr std::int64_t kDividedByZero = 2;

struct ElementwiseStep {
  Opcode opcode;
  std::uint8_t operands[3];
  std::uint8_t result;
  float alpha;
  float beta;
};

struct ElementwiseInput {
  const void* data;
  DType dtype = DType::kFloat32;
  Strides<kElementwiseAxes> strides;
};

struct ElementwiseParameters {
  Groups groups;
  Shape<kElementwiseAxes> rows;
  void* output;  // Dense. It may also be an input with the same strides.
  DType output_dtype = DType::kFloat32;
  int input_count;
  int step_count;
  ElementwiseInput inputs[kSlots];  // Input i is loaded into slot i.
  ElementwiseStep steps[Expression::kMaxRegisters];
  std::int64_t* fault;  // IndexFault::raised, if a step divides integers.
};

}  // namespace greenroom::cuda
