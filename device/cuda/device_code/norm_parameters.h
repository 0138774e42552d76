// Parameters of the kernels of batch norm, and of layer norm's gradient. They see a tensor as a
// dense matrix with a scale for each column. Statistics are float32.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

// What a team knows of its part of a column: its mean and the sum of squares about that mean, or
// its sums of dy * normalised x and of dy.
struct alignas(8) PartTotals {
  float first;
  float second;
};

struct NormParameters {
  DType dtype = DType::kFloat32;
  bool statistics_by_row;  // Layer norm's; batch norm's are by column.
  float epsilon;

  Teams parts;   // Down the columns, which are cut into parts.
  Teams totals;  // Down the parts' totals.
  Teams rows;    // Along the rows.
  Groups groups;

  const void* x;
  const void* dy;
  void* result;  // y or dx.
  const float* scale;
  const float* bias;
  float* mean;
  float* rstd;
  float* variance;
  float* dscale;
  float* dbias;
  PartTotals* workspace;  // [parts, columns]
};

}  // namespace greenroom::cuda
