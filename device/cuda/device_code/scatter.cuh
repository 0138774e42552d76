// Writing at indices with no atomics: the updates are sorted by where they go, and then each part
// of the output has one thread, which applies its updates in their order.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/conversions.cuh"
#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/gather.cuh"
#include "device/cuda/device_code/scatter_parameters.h"
#include "device/cuda/device_code/sort.cuh"

namespace greenroom::cuda::on_device {

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    ScatterKeys(const ScatterKeyParameters p) {
  for (std::int64_t index = GridThread(); index < p.count; index += GridThreads()) {
    const std::int64_t named = RowAt(p.indices, 0, index, /*reports=*/true);
    const std::int64_t row =
        named < 0 || named == p.skipped_row ? p.rows : PositionOf(p.shape, p.strides, index, named);
    Store(p.entries + index, SortEntry{static_cast<std::uint64_t>(row), index});
  }
}
GR_EXPORT_KERNEL(ScatterKeys);

template <class T>
__device__ __forceinline__ void Scatter(const ScatterParameters& p) {
  const std::int64_t length = p.groups.row_length;
  const auto combine = [opcode = p.opcode](T a, T b) {
    return opcode == Opcode::kIdentity ? b : Combine(opcode, a, b);
  };
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    const auto key = static_cast<std::uint64_t>(group.row);
    // The number of the update at `place`, or -1 if that goes to a later row.
    const auto update_at = [&](std::int64_t place) -> std::int64_t {
      if (place == p.count) return -1;
      const SortEntry entry = Load(p.entries + place);
      return entry.key == key ? entry.number : -1;
    };
    std::int64_t place = LowerBound(p.entries, 0, p.count, {key, 0});
    std::int64_t update = update_at(place);
    if (update < 0 && p.data == p.output) continue;

    const std::int64_t position = group.row * length + group.column;
    Vector<T> values{};
    if (p.data != nullptr) values = LoadConverted<T>(p.data, p.dtype, position, 1, group.count);
    for (; update >= 0; update = update_at(++place)) {
      values = EachLane(
          values,
          LoadConverted<T>(p.updates, p.dtype, update * length + group.column, 1, group.count),
          combine);
    }
    StoreConverted<T>(p.output, p.dtype, position, group.count, values);
  }
}

GR_TYPED_KERNEL(Scatter, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(Scatter, Float64, double, kBlockThreads);
GR_TYPED_KERNEL(Scatter, Int64, std::int64_t, kBlockThreads);
GR_TYPED_KERNEL(Scatter, Uint64, std::uint64_t, kBlockThreads);

}  // namespace greenroom::cuda::on_device
