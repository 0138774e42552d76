// Kernels that move elements between layouts.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/copy_parameters.h"
#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/vectors.cuh"

namespace greenroom::cuda::on_device {

extern "C" __global__ void __launch_bounds__(kBlockThreads) CopyStrided(const CopyParameters p) {
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    const std::int64_t from = PositionOf(p.rows, p.from_strides, group.row, group.column);
    const std::int64_t to = PositionOf(p.rows, p.to_strides, group.row, group.column);
    VisitBits(p.element_size, [&](auto zero) {
      StoreVector(p.to, to, p.to_strides.column, group.count,
                  LoadVector<decltype(zero)>(p.from, from, p.from_strides.column, group.count));
    });
  }
}
GR_EXPORT_KERNEL(CopyStrided);

// The extra element spreads a column over the banks.
using Tile = std::uint64_t[kTileEdge][kTileEdge + 1];

// A block turns a tile round in shared memory, so that its warps both read and write neighbours.
template <class Bits>
__device__ __forceinline__ void TransposeTile(const TransposeParameters& p, std::int64_t index,
                                              Tile& tile) {
  constexpr int kWarps = kBlockThreads / kWarpThreads;
  const int lane = static_cast<int>(threadIdx.x) % kWarpThreads;
  const int warp = static_cast<int>(threadIdx.x) / kWarpThreads;
  const Division across = Divide(index, p.tiles_across);
  const Division down = Divide(across.quotient, p.tiles_down);
  const std::int64_t row = down.remainder * kTileEdge;
  const std::int64_t column = across.remainder * kTileEdge;
  const int rows = AtMost(kTileEdge, p.rows - row);
  const int columns = AtMost(kTileEdge, p.columns - column);

  const Bits* const from = static_cast<const Bits*>(p.from) +
                           PositionOf(p.matrices, p.from_strides, down.quotient, column) + row;
  GR_UNROLL
  for (int turn = 0; turn < kTileEdge; turn += kWarps) {
    const int i = turn + warp;
    if (i < columns && lane < rows) tile[i][lane] = Load(from + i * p.from_strides.column + lane);
  }
  __syncthreads();
  Bits* const to = static_cast<Bits*>(p.to) +
                   PositionOf(p.matrices, p.to_strides, down.quotient, column) +
                   row * p.to_row_stride;
  for (int i = warp; i < rows && lane < columns; i += kWarps) {
    Store(to + i * p.to_row_stride + lane, static_cast<Bits>(tile[lane][i]));
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(kBlockThreads)
    CopyTransposed(const TransposeParameters p) {
  __shared__ Tile storage;
  Tile& tile = storage;
  for (std::int64_t index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    VisitBits(p.element_size, [&](auto zero) { TransposeTile<decltype(zero)>(p, index, tile); });
  }
}
GR_EXPORT_KERNEL(CopyTransposed);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    StoreImmediate(const ImmediateParameters p) {
  if (GridThread() < p.count) Store(p.output + GridThread(), p.bytes[GridThread()]);
}
GR_EXPORT_KERNEL(StoreImmediate);

}  // namespace greenroom::cuda::on_device
