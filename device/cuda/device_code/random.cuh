// RandomUniform and Dropout, with the draws of graph/kernel_ops/philox.h.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/random_parameters.h"
#include "device/cuda/device_code/vectors.cuh"
#include "graph/kernel_ops/philox.h"

namespace greenroom::cuda::on_device {

// The key is read when the kernel runs, so a replayed graph sees it advance.
__device__ __forceinline__ RandomStream StreamOf(const RandomSource& source) {
  const std::int64_t key[] = {Load(source.key), Load(source.key + 1)};
  return RandomStream::Of(key, source.stream);
}

// The draws of four row-major positions that lie `stride` apart. Neighbours share a block.
__device__ __forceinline__ Vector<float> DrawsAt(const RandomStream& stream, std::int64_t first,
                                                 std::int64_t stride) {
  Vector<float> draws;
  PhiloxBlock block{};
  GR_UNROLL
  for (int i = 0; i < kLanesOf<float>; ++i) {
    const std::int64_t position = first + i * stride;
    if (i == 0 || position >> 2 != (position - stride) >> 2) block = stream.Block(position >> 2);
    // Indexing the words at run time would move them to local memory.
    const std::uint32_t even = (position & 2) == 0 ? block.words[0] : block.words[2];
    const std::uint32_t odd = (position & 2) == 0 ? block.words[1] : block.words[3];
    draws.lanes[i] = RandomStream::DrawOf((position & 1) == 0 ? even : odd);
  }
  return draws;
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    DrawRandom(const RandomParameters p) {
  const RandomStream stream = StreamOf(p.source);
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    Vector<float> values = DrawsAt(stream, PositionOf(p.rows, p.row_major, group.row, group.column),
                                   p.row_major.column);
    if (p.input != nullptr) {
      const Vector<float> x = LoadNumbers<float>(
          p.input, p.dtype, PositionOf(p.rows, p.input_strides, group.row, group.column),
          p.input_strides.column, group.count);
      values = EachLane(x, values, [ratio = p.source.ratio](float value, float draw) {
        return value * DropoutFactor<float>(draw, ratio);
      });
    }
    StoreNumbers<float>(p.output, p.dtype, group.row * p.groups.row_length + group.column, 1,
                        group.count, values);
  }
}
GR_EXPORT_KERNEL(DrawRandom);

}  // namespace greenroom::cuda::on_device
