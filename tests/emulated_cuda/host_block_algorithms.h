// The host's side of device/cuda/device_code/block_algorithms.cuh, which stands in for CUB.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "tests/emulated_cuda/host_dialect.h"

namespace greenroom::cuda {
namespace emulated {

inline constexpr unsigned kCubThreads = 256;

// Gathers a value from each thread, lets the first one change them all, and hands them back.
template <class T, class Change>
T InWholeBlock(T value, Change change) {
  if (blockDim.x != kCubThreads) {
    throw DeviceFault{DeviceFault::Kind::kIllegalInstruction,
                      "the block has not the size that CUB was compiled for"};
  }
  static std::array<T, kCubThreads> values;
  values[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x == 0) change(values);
  __syncthreads();
  return values[threadIdx.x];
}

}  // namespace emulated

template <class T, class Combine>
T ReduceBlock(T value, Combine combine) {
  return emulated::InWholeBlock(value, [&](auto& values) {
    for (unsigned step = 1; step < values.size(); step *= 2) {
      for (unsigned i = 0; i < values.size(); i += 2 * step)
        values[i] = combine(values[i], values[i + step]);
    }
  });
}

template <class T, class Combine>
T ScanBlock(T value, Combine combine) {
  return emulated::InWholeBlock(value, [&](auto& values) {
    for (unsigned step = 1; step < values.size(); step *= 2) {
      for (unsigned i = values.size() - 1; i >= step; --i)
        values[i] = combine(values[i - step], values[i]);
    }
  });
}

template <int kEach>
void SortBlock(std::uint64_t (&keys)[kEach], std::int64_t (&values)[kEach], int bits) {
  using Pair = std::pair<std::uint64_t, std::int64_t>;
  std::array<Pair, kEach> own;
  for (int i = 0; i < kEach; ++i) own[i] = {keys[i], values[i]};
  own = emulated::InWholeBlock(own, [bits](auto& threads) {
    std::array<Pair, emulated::kCubThreads * kEach> all;
    for (size_t i = 0; i < all.size(); ++i) all[i] = threads[i / kEach][i % kEach];
    std::ranges::stable_sort(all, {},
                             [bits](const Pair& pair) { return pair.first << (64 - bits); });
    for (size_t i = 0; i < all.size(); ++i) threads[i / kEach][i % kEach] = all[i];
  });
  for (int i = 0; i < kEach; ++i) std::tie(keys[i], values[i]) = own[i];
}

}  // namespace greenroom::cuda
