// A stable sort of many lines: CUB sorts a tile of each in a block, and then sorted runs merge.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/block_algorithms.cuh"
#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/sort_parameters.h"

namespace greenroom::cuda::on_device {

// In place.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2) SortTiles(const SortParameters p) {
  const std::int64_t tiles = Divide(p.count, p.length).quotient * p.tiles.value;
  for (std::int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
    const Division tile = Divide(index, p.tiles);
    const std::int64_t first =
        tile.remainder * kSortTile + std::int64_t{threadIdx.x} * kSortedByThread;
    const int count = AtMost(kSortedByThread, p.length.value - first);
    SortEntry* const entries = p.from + tile.quotient * p.length.value + first;
    std::uint64_t keys[kSortedByThread];
    std::int64_t numbers[kSortedByThread];
    GR_UNROLL
    for (int i = 0; i < kSortedByThread; ++i) {
      const SortEntry entry = i < count ? Load(entries + i) : SortEntry{~std::uint64_t{0}, 0};
      keys[i] = entry.key;
      numbers[i] = entry.number;
    }
    SortBlock(keys, numbers, p.key_bits);
    GR_UNROLL
    for (int i = 0; i < kSortedByThread; ++i) {
      if (i < count) Store(entries + i, SortEntry{keys[i], numbers[i]});
    }
  }
}
GR_EXPORT_KERNEL(SortTiles);

// The first place from `begin` to `end` whose entry is not before `entry`, or `end`.
__device__ __forceinline__ std::int64_t LowerBound(const SortEntry* entries, std::int64_t begin,
                                                   std::int64_t end, SortEntry entry) {
  while (begin < end) {
    const std::int64_t middle = (begin + end) >> 1;
    const SortEntry other = Load(entries + middle);
    if (other.key < entry.key || (other.key == entry.key && other.number < entry.number)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// Merges each kMergedRuns runs. An entry's new place is the number of those that come before it.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2) MergeRuns(const SortParameters p) {
  const std::int64_t length = p.length.value;
  for (std::int64_t index = GridThread(); index < p.count; index += GridThreads()) {
    const std::int64_t own = Divide(index, p.length).remainder;
    const SortEntry* const line = p.from + (index - own);
    const SortEntry entry = Load(line + own);
    std::int64_t begin = own & -(p.run * kMergedRuns);  // Both are powers of two.
    std::int64_t place = begin;
    for (int i = 0; i < kMergedRuns && begin < length; ++i, begin += p.run) {
      const std::int64_t end = begin + p.run < length ? begin + p.run : length;
      place += (own >= begin && own < end ? own : LowerBound(line, begin, end, entry)) - begin;
    }
    Store(p.to + (index - own) + place, entry);
  }
}
GR_EXPORT_KERNEL(MergeRuns);

}  // namespace greenroom::cuda::on_device
