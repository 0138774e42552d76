// Kernels that slide a window: the pools, and a direct convolution. A thread computes neighbouring
// channels of one output position.
#pragma once

#include <cmath>
#include <cstdint>

#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/vectors.cuh"
#include "device/cuda/device_code/window_parameters.h"

namespace greenroom::cuda::on_device {

// Where a tap falls on the input's axis, or -1 if in the padding. Extents have at most 30 bits, but
// the sum of an input and its padding may have more than 31.
__device__ __forceinline__ int TapPlace(const WindowAxis& axis, std::int64_t output, int tap) {
  const std::int64_t place =
      output * axis.stride + static_cast<std::int64_t>(tap) * axis.dilation - axis.padding;
  return place >= 0 && place < axis.input ? static_cast<int>(place) : -1;
}

// Calls `visit(position of the input's first channel, number of the tap)` for each tap of the
// window of output position `row` that is not in the padding.
template <class Visitor>
__device__ __forceinline__ void ForEachTap(const WindowOperands& operands, std::int64_t row,
                                           Visitor visit) {
  const WindowAxis& depth = operands.axes[0];
  const WindowAxis& height = operands.axes[1];
  const WindowAxis& width = operands.axes[2];
  const Division x = Divide(row, width.output);
  const Division y = Divide(x.quotient, height.output);
  const Division z = Divide(y.quotient, depth.output);
  for (int i = 0; i < depth.taps; ++i) {
    const int plane = TapPlace(depth, z.remainder, i);
    for (int j = 0; plane >= 0 && j < height.taps; ++j) {
      const int line = TapPlace(height, y.remainder, j);
      const std::int64_t start =
          ((z.quotient * depth.input + plane) * height.input + line) * width.input;
      const std::int64_t first_tap = (static_cast<std::int64_t>(i) * height.taps + j) * width.taps;
      for (int k = 0; line >= 0 && k < width.taps; ++k) {
        const int column = TapPlace(width, x.remainder, k);
        if (column >= 0) visit((start + column) * operands.input_channels, first_tap + k);
      }
    }
  }
}

__device__ __forceinline__ void StoreGroup(const WindowOperands& operands, const Group& group,
                                           const Vector<float>& values) {
  StoreNumbers<float>(operands.output, operands.dtype,
                      group.row * operands.groups.row_length + group.column, 1, group.count,
                      values);
}

extern "C" __global__ void __launch_bounds__(kBlockThreads) PoolWindows(const PoolParameters p) {
  const WindowOperands& operands = p.operands;
  const float all_taps = static_cast<float>(operands.axes[0].taps) *
                         static_cast<float>(operands.axes[1].taps) *
                         static_cast<float>(operands.axes[2].taps);
  for (std::int64_t index = GridThread(); index < operands.groups.count; index += GridThreads()) {
    const Group group = GroupAt(operands.groups, index);
    const float start = p.average ? 0 : -INFINITY;
    Vector<float> pooled{{start, start, start, start}};
    std::int64_t taps = 0;
    ForEachTap(operands, group.row, [&](std::int64_t position, std::int64_t /*tap*/) {
      const Vector<float> values = LoadNumbers<float>(operands.input, operands.dtype,
                                                      position + group.column, 1, group.count);
      GR_UNROLL
      for (int i = 0; i < kLanesOf<float>; ++i) {
        pooled.lanes[i] = p.average ? pooled.lanes[i] + values.lanes[i]
                                    : Formulas<float>::OfMax(pooled.lanes[i], values.lanes[i]);
      }
      ++taps;
    });
    if (p.average) {
      const float divisor = p.counts_padding ? all_taps : static_cast<float>(taps);
      pooled = EachLane(pooled, [divisor](float sum) { return sum / divisor; });
    }
    StoreGroup(operands, group, pooled);
  }
}
GR_EXPORT_KERNEL(PoolWindows);

extern "C" __global__ void __launch_bounds__(kBlockThreads)
    ConvolveDirectly(const ConvolutionParameters p) {
  const WindowOperands& operands = p.operands;
  const DType dtype = operands.dtype;
  for (std::int64_t index = GridThread(); index < operands.groups.count; index += GridThreads()) {
    const Group group = GroupAt(operands.groups, index);
    const std::int64_t first_input =
        Divide(group.column, p.outputs_per_group).quotient * p.inputs_per_group;
    Vector<float> sums{};
    if (p.bias != nullptr) sums = LoadNumbers<float>(p.bias, dtype, group.column, 1, group.count);
    ForEachTap(operands, group.row, [&](std::int64_t position, std::int64_t tap) {
      const std::int64_t first_weight =
          group.column * p.weight_output_stride + tap * p.weight_tap_stride;
      for (std::int64_t channel = 0; channel < p.inputs_per_group; ++channel) {
        const Vector<float> values =
            LoadNumbers<float>(operands.input, dtype, position + first_input + channel,
                               p.input_lane_stride, group.count);
        const Vector<float> weights = LoadNumbers<float>(p.weights, dtype, first_weight + channel,
                                                         p.weight_output_stride, group.count);
        GR_UNROLL
        for (int i = 0; i < kLanesOf<float>; ++i) {
          sums.lanes[i] = fmaf(values.lanes[i], weights.lanes[i], sums.lanes[i]);
        }
      }
    });
    StoreGroup(operands, group, EachLane(sums, [&](float sum) {
                 return Formulas<float>::OfClip(sum, 0, 0, p.lowest, p.highest);
               }));
  }
}
GR_EXPORT_KERNEL(ConvolveDirectly);

}  // namespace greenroom::cuda::on_device
