// A plain matrix product, for what cuBLASLt declines. A thread sums one element.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/conversions.cuh"
#include "device/cuda/device_code/gemm_parameters.h"
#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/teams.cuh"

namespace greenroom::cuda::on_device {

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    MultiplyDirectly(const GemmParameters p) {
  for (std::int64_t index = GridThread(); index < p.count; index += GridThreads()) {
    const Division column = Divide(index, p.columns);
    const Division row = Divide(column.quotient, p.rows);
    const std::int64_t a = row.quotient * p.a.batch_stride + row.remainder * p.a.row_stride;
    const std::int64_t b = row.quotient * p.b.batch_stride + column.remainder * p.b.column_stride;
    LongSum<float> sum;
    for (std::int64_t i = 0; i < p.depth; ++i) {
      sum.Add(LoadNumber(p.a.data, p.dtype, a + i * p.a.column_stride) *
              LoadNumber(p.b.data, p.dtype, b + i * p.b.row_stride));
    }
    const std::int64_t position = row.quotient * p.output_batch_stride +
                                  row.remainder * p.output_row_stride + column.remainder;
    StoreNumbers<float>(p.output, p.dtype, position, 1, 1, Vector<float>{{sum.value()}});
  }
}
GR_EXPORT_KERNEL(MultiplyDirectly);

}  // namespace greenroom::cuda::on_device
