// CUB's reduction, scan and sort across a block of kBlockThreads threads, all of which must call
// them together. They combine in a fixed order, which its device-wide scan does not. The tests
// define them for the host.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/dialect.cuh"
#include "device/cuda/device_code/geometry.h"

#ifdef __CUDACC__

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

namespace greenroom::cuda {

// Only the first thread gets the result.
template <class T, class Combine>
__device__ __forceinline__ T ReduceBlock(T value, Combine combine) {
  using Algorithm = cub::BlockReduce<T, kBlockThreads>;
  __shared__ typename Algorithm::TempStorage storage;
  value = Algorithm(storage).Reduce(value, combine);
  __syncthreads();
  return value;
}

// Combines the values of the threads up to this one, and its own.
template <class T, class Combine>
__device__ __forceinline__ T ScanBlock(T value, Combine combine) {
  using Algorithm = cub::BlockScan<T, kBlockThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Algorithm::TempStorage storage;
  Algorithm(storage).InclusiveScan(value, value, combine);
  __syncthreads();
  return value;
}

// Stable, by the low `bits` of the keys. Each thread holds neighbours, before and after.
template <int kEach>
__device__ __forceinline__ void SortBlock(std::uint64_t (&keys)[kEach],
                                          std::int64_t (&values)[kEach], int bits) {
  using Algorithm = cub::BlockRadixSort<std::uint64_t, kBlockThreads, kEach, std::int64_t>;
  __shared__ typename Algorithm::TempStorage storage;
  Algorithm(storage).Sort(keys, values, 0, bits);
  __syncthreads();
}

}  // namespace greenroom::cuda

#endif
