// Parameters of the kernels that work along an axis. The float32 kernels also take the 16-bit
// floats, which is why the tensors come with their types.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/kernel_ops/elementwise_math.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

// How many vectors of a line each member of a team can hold in registers.
inline constexpr int kHeldVectors = 2;

struct LineOperands {
  const void* input;
  void* output;
  DType input_dtype = DType::kFloat32;
  DType output_dtype = DType::kFloat32;
  Teams teams;
};

struct ReduceParameters {
  LineOperands operands;
  Opcode opcode;           // kAdd, kMul, kMax or kMin.
  std::uint64_t identity;  // The bits of that opcode's identity in the compute type.
  std::int64_t divisor;    // Of the result.
};

struct ArgReduceParameters {
  LineOperands operands;
  bool largest;
  bool last_among_equals;
};

struct CumSumParameters {
  LineOperands operands;
  bool exclusive;
};

struct SoftmaxParameters {
  LineOperands operands;
  bool log;
};

struct LayerNormParameters {
  LineOperands operands;
  const void* scale;  // Both are null, or neither.
  const void* bias;
  DType vector_dtype = DType::kFloat32;
  float* mean;  // Both are null, or get a number for each line.
  float* rstd;
  float epsilon;
};

}  // namespace greenroom::cuda
