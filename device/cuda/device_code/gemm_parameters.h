#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

struct StridedMatrices {
  const void* data;
  std::int64_t batch_stride;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

// output = a b, for each pair of a batch. The output's rows are contiguous.
struct GemmParameters {
  DType dtype = DType::kFloat32;
  std::int64_t count;  // Of the output's elements.
  Divisor rows;
  Divisor columns;
  std::int64_t depth;
  StridedMatrices a;
  StridedMatrices b;
  void* output;
  std::int64_t output_batch_stride;
  std::int64_t output_row_stride;
};

}  // namespace greenroom::cuda
