// The gradients of pools, and those of convolutions that cuDNN declines. Each element of a result
// collects its own terms, so nothing is added to memory twice.
#pragma once

#include <cmath>
#include <cstdint>

#include "device/cuda/device_code/teams.cuh"
#include "device/cuda/device_code/window.cuh"

namespace greenroom::cuda::on_device {

// The output whose `tap` falls on `place` of the input's axis, or -1.
__device__ __forceinline__ int OutputUnder(const WindowAxis& axis, const Divisor& stride,
                                           std::int64_t place, int tap) {
  const std::int64_t start = place + axis.padding - static_cast<std::int64_t>(tap) * axis.dilation;
  if (start < 0) return -1;
  const Division output = Divide(start, stride);
  const bool exists = output.remainder == 0 && output.quotient < axis.output.value;
  return exists ? static_cast<int>(output.quotient) : -1;
}

// One tap of the window of one output position.
struct Covering {
  std::int64_t row;
  std::int64_t tap;
  int places[kWindowAxes];
};

// Calls `visit(Covering)` for each tap that falls on input position `row`.
template <class Visitor>
__device__ __forceinline__ void ForEachCovering(const WindowGradientParameters& p, std::int64_t row,
                                                Visitor visit) {
  const WindowAxis& depth = p.window.axes[0];
  const WindowAxis& height = p.window.axes[1];
  const WindowAxis& width = p.window.axes[2];
  const Division x = Divide(row, p.inputs[2]);
  const Division y = Divide(x.quotient, p.inputs[1]);
  const Division z = Divide(y.quotient, p.inputs[0]);
  for (int i = 0; i < depth.taps; ++i) {
    const int plane = OutputUnder(depth, p.strides[0], z.remainder, i);
    for (int j = 0; plane >= 0 && j < height.taps; ++j) {
      const int line = OutputUnder(height, p.strides[1], y.remainder, j);
      const std::int64_t start =
          ((z.quotient * depth.output.value + plane) * height.output.value + line) *
          width.output.value;
      const std::int64_t first_tap = (static_cast<std::int64_t>(i) * height.taps + j) * width.taps;
      for (int k = 0; line >= 0 && k < width.taps; ++k) {
        const int column = OutputUnder(width, p.strides[2], x.remainder, k);
        if (column >= 0) visit(Covering{start + column, first_tap + k, {plane, line, column}});
      }
    }
  }
}

// How many taps of the window of `output` are not in the padding.
__device__ __forceinline__ float TapsInside(const WindowAxis& axis, int output) {
  const std::int64_t start = static_cast<std::int64_t>(output) * axis.stride - axis.padding;
  const auto taps_before = [&](std::int64_t place) {
    if (place <= start) return 0;
    return AtMost(axis.taps, static_cast<std::uint32_t>(place - start - 1) / axis.dilation + 1);
  };
  return static_cast<float>(taps_before(axis.input) - taps_before(0));
}

// Each window's first maximum or last NaN: as a place among the spatial axes in int64, or as a tap
// in int32 for PoolInputGrad. It is -1 for a window that lies wholly in the padding.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    FindMaxima(const MaximaParameters p) {
  constexpr int kLanes = kLanesOf<float>;
  const WindowOperands& window = p.window;
  for (std::int64_t index = GridThread(); index < window.groups.count; index += GridThreads()) {
    const Group group = GroupAt(window.groups, index);
    Vector<float> best{};
    std::int64_t chosen[kLanes] = {-1, -1, -1, -1};
    ForEachTap(window, group.row, [&](std::int64_t position, std::int64_t tap) {
      const Vector<float> values =
          LoadNumbers<float>(window.input, window.dtype, position + group.column, 1, group.count);
      const std::int64_t name =
          p.as_taps ? tap : Divide(Divide(position, p.channels).quotient, p.places).remainder;
      GR_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const float value = values.lanes[i];
        // NOLINTNEXTLINE(misc-redundant-expression)
        if (chosen[i] < 0 || value > best.lanes[i] || value != value) {
          best.lanes[i] = value;
          chosen[i] = name;
        }
      }
    });
    const std::int64_t first = group.row * window.groups.row_length + group.column;
    Vector<int> taps;
    GR_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      taps.lanes[i] = static_cast<int>(chosen[i]);
      if (!p.as_taps && i < group.count) {
        Store(static_cast<std::int64_t*>(window.output) + first + i, chosen[i]);
      }
    }
    if (p.as_taps) StoreVector(window.output, first, 1, group.count, taps);
  }
}
GR_EXPORT_KERNEL(FindMaxima);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    PoolInputGrad(const WindowGradientParameters p) {
  const DType dtype = p.window.dtype;
  const std::int64_t channels = p.groups.row_length;
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    Vector<float> sums{};
    ForEachCovering(p, group.row, [&](const Covering& covering) {
      const std::int64_t position = covering.row * channels + group.column;
      const Vector<float> dy = LoadNumbers<float>(p.dy, dtype, position, 1, group.count);
      if (p.other != nullptr) {
        sums =
            sums + EachLane(dy, LoadVector<int>(p.other, position, 1, group.count),
                            [&](float value, int tap) { return tap == covering.tap ? value : 0; });
        return;
      }
      float taps = 1;
      GR_UNROLL
      for (int i = 0; i < kWindowAxes; ++i) {
        const WindowAxis& axis = p.window.axes[i];
        taps *=
            p.counts_padding ? static_cast<float>(axis.taps) : TapsInside(axis, covering.places[i]);
      }
      sums = sums + EachLane(dy, [taps](float value) { return value / taps; });
    });
    StoreNumbers<float>(p.result, dtype, group.row * channels + group.column, 1, group.count, sums);
  }
}
GR_EXPORT_KERNEL(PoolInputGrad);

// A thread for each element. Neighbours read the same dy and neighbouring weights.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    ConvolutionInputGrad(const WindowGradientParameters p) {
  const DType dtype = p.window.dtype;
  const std::int64_t filters = p.window.groups.row_length;
  const std::int64_t filter_size = p.taps.value * p.inputs_per_group.value;
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group element = GroupAt(p.groups, index);
    const Division channel = Divide(element.column, p.inputs_per_group);
    const std::int64_t first_filter = channel.quotient * p.outputs_per_group.value;
    float sum = 0;
    ForEachCovering(p, element.row, [&](const Covering& covering) {
      const std::int64_t in_filter = covering.tap * p.inputs_per_group.value + channel.remainder;
      float of_tap = 0;
      for (std::int64_t i = first_filter; i < first_filter + p.outputs_per_group.value; ++i) {
        of_tap = fmaf(LoadNumber(p.dy, dtype, covering.row * filters + i),
                      LoadNumber(p.other, dtype, i * filter_size + in_filter), of_tap);
      }
      sum += of_tap;
    });
    StoreNumber(p.result, dtype, index, sum);
  }
}
GR_EXPORT_KERNEL(ConvolutionInputGrad);

// A team sums one weight's terms over a part of the output positions. The sums of several
// parts are float32.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    ConvolutionWeightGrad(const WindowGradientParameters p) {
  const WindowOperands& window = p.window;
  const WindowAxis* const axes = window.axes;
  ForEachLine(p.parts, [&](const Line& line) {
    const Division start = Divide(line.first, p.parts.inner);  // An output position, and a weight.
    const Division channel = Divide(start.remainder, p.inputs_per_group);
    const Division filter = Divide(channel.quotient, p.taps);
    const std::int64_t input_channel =
        Divide(filter.quotient, p.outputs_per_group).quotient * p.inputs_per_group.value +
        channel.remainder;
    const int tap = static_cast<int>(filter.remainder);
    const int taps[] = {tap / axes[2].taps / axes[1].taps, tap / axes[2].taps % axes[1].taps,
                        tap % axes[2].taps};
    const float sum = SumOverPlaces(p.parts, line, [&](std::int64_t place, auto) -> float {
      const std::int64_t row = start.quotient + place;
      const Division x = Divide(row, axes[2].output);
      const Division y = Divide(x.quotient, axes[1].output);
      const Division z = Divide(y.quotient, axes[0].output);
      const int plane = TapPlace(axes[0], z.remainder, taps[0]);
      const int height = TapPlace(axes[1], y.remainder, taps[1]);
      const int column = TapPlace(axes[2], x.remainder, taps[2]);
      if (plane < 0 || height < 0 || column < 0) return 0;
      const std::int64_t input =
          ((z.quotient * axes[0].input + plane) * axes[1].input + height) * axes[2].input + column;
      return LoadNumber(p.dy, window.dtype, row * window.groups.row_length + filter.quotient) *
             LoadNumber(p.other, window.dtype, input * window.input_channels + input_channel);
    });
    if (!line.leads()) return;
    StoreNumber(p.result, p.parts.parts.value == 1 ? window.dtype : DType::kFloat32, line.index,
                sum);
  });
}
GR_EXPORT_KERNEL(ConvolutionWeightGrad);

}  // namespace greenroom::cuda::on_device
