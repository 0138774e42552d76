// Kernels that read at indices. An index that is out of range is reported, and yields zeros.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/gather_parameters.h"
#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/vectors.cuh"

namespace greenroom::cuda::on_device {

__device__ __forceinline__ bool InRange(std::int64_t index, std::int64_t size) {
  return index >= -size && index < size;
}

// Reports the bad index at `place` unless there is an earlier one. So one thread alone writes, and
// names the same index on every run. Each search stops at the next one's start.
template <class IsBad>
__device__ __forceinline__ void ReportIfFirst(const FaultFields& fault, std::int64_t place,
                                              std::int64_t index, std::int64_t size, IsBad is_bad) {
  for (std::int64_t earlier = place - 1; earlier >= 0; --earlier) {
    if (is_bad(earlier)) return;
  }
  if (Load<std::int64_t>(fault.raised) != 0) return;
  Store(fault.index, index);
  Store(fault.size, size);
  Store(fault.raised, std::int64_t{1});
}

// The row of [batches, sizes...] that `tuple` names in `batch`, or -1. Of the threads that look at
// one tuple, one `reports`.
__device__ __forceinline__ std::int64_t RowAt(const IndexTuples& indices, std::int64_t batch,
                                              std::int64_t tuple, bool reports) {
  std::int64_t row = batch;
  for (int i = 0; i < indices.depth; ++i) {
    const std::int64_t place = tuple * indices.depth + i;
    const std::int64_t index = Load(indices.data + place);
    const std::int64_t size = indices.sizes[i];
    if (!InRange(index, size)) {
      const auto is_bad = [&](std::int64_t other) {
        return !InRange(Load(indices.data + other), indices.sizes[other % indices.depth]);
      };
      if (reports) ReportIfFirst(indices.fault, place, index, size, is_bad);
      return -1;
    }
    row = row * size + (index < 0 ? index + size : index);
  }
  return row;
}

extern "C" __global__ void __launch_bounds__(kBlockThreads)
    GatherRows(const GatherRowsParameters p) {
  const std::int64_t length = p.groups.row_length;
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    const Division place = Divide(group.row, p.per_batch);
    const std::int64_t tuple = p.batches_share_indices ? place.remainder : group.row;
    const std::int64_t row =
        RowAt(p.indices, place.quotient, tuple, group.column == 0 && tuple == group.row);
    VisitBits(p.element_size, [&](auto zero) {
      Vector<decltype(zero)> vector{};
      if (row >= 0) {
        vector = LoadVector<decltype(zero)>(p.data, row * length + group.column, 1, group.count);
      }
      StoreVector(p.output, group.row * length + group.column, 1, group.count, vector);
    });
  }
}
GR_EXPORT_KERNEL(GatherRows);

extern "C" __global__ void __launch_bounds__(kBlockThreads)
    GatherElements(const GatherElementsParameters p) {
  for (std::int64_t index = GridThread(); index < p.count; index += GridThreads()) {
    const std::int64_t along = RowAt(p.indices, 0, index, true);
    const std::int64_t position = PositionOf(p.shape, p.strides, index, along);
    VisitBits(p.element_size, [&](auto zero) {
      using Bits = decltype(zero);
      Store(static_cast<Bits*>(p.output) + index,
            along < 0 ? zero : Load(static_cast<const Bits*>(p.data) + position));
    });
  }
}
GR_EXPORT_KERNEL(GatherElements);

}  // namespace greenroom::cuda::on_device
