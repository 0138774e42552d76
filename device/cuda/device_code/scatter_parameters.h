// Parameters of the kernels that write at indices. An update is a row. Its key holds the row that
// it goes to above its own number, so sorted keys list each row's updates in their order.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/gather_parameters.h"
#include "graph/ir/expression.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

inline constexpr int kMergedRuns = 8;

struct ScatterKeyParameters {
  std::uint64_t* keys;
  std::int64_t count;
  int number_bits;
  IndexTuples indices;
  // An update's row is its position in these, with what its tuple names as the column.
  Shape<kAllAxes> shape;
  Strides<kAllAxes> strides;
  std::int64_t skipped_row;  // Or -1.
};

// Merges each kMergedRuns neighbouring sorted runs of `run` keys. No two keys are equal.
struct MergeParameters {
  const std::uint64_t* from;
  std::uint64_t* to;
  std::int64_t count;
  std::int64_t run;
};

// Data, updates and output are dense.
struct ScatterParameters {
  const std::uint64_t* keys;  // Sorted.
  std::int64_t count;
  int number_bits;
  Groups groups;  // Of the output.
  DType dtype = DType::kFloat32;
  Opcode opcode;     // kAdd, kMul, kMax, kMin, or kIdentity to overwrite.
  const void* data;  // Null for zeros. It may be the output.
  const void* updates;
  void* output;
};

}  // namespace greenroom::cuda
