// Parameters of the kernels that write at indices. An update is a row. Its key is the row that it
// goes to, so a stable sort lists each row's updates in their order.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/gather_parameters.h"
#include "device/cuda/device_code/sort_parameters.h"
#include "graph/kernel_ops/elementwise_math.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

struct ScatterKeyParameters {
  SortEntry* entries;
  std::int64_t count;
  std::int64_t rows;  // Of the output. An update that goes nowhere has this key.
  IndexTuples indices;
  // An update's row is its position in these, with what its tuple names as the column.
  Shape<kAllAxes> shape;
  Strides<kAllAxes> strides;
  std::int64_t skipped_row;  // Or -1.
};

// Data, updates and output are dense.
struct ScatterParameters {
  const SortEntry* entries;  // Sorted.
  std::int64_t count;
  Groups groups;  // Of the output.
  DType dtype = DType::kFloat32;
  Opcode opcode;     // kAdd, kMul, kMax, kMin, or kIdentity to overwrite.
  const void* data;  // Null for zeros. It may be the output.
  const void* updates;
  void* output;
};

}  // namespace greenroom::cuda
