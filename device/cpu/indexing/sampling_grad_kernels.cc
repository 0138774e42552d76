// The gradients of sampling_kernels.cc. One thread adds up each image's, so the order of its sums
// is fixed. Those for regions read y, so the forward kernel has checked their operands.

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "device/cpu/indexing/image_kernels.h"
#include "device/cpu/indexing/sampling_taps.h"

namespace greenroom::cpu {
namespace {

// The transpose of Blend: adds `dy` to the pixels.
template <class T>
void Spread(std::span<const Taps<T>> axes, T* image, T weight, std::int64_t channels, const T* dy) {
  if (axes.empty()) {
    for (std::int64_t i = 0; i < channels; ++i) image[i] += weight * dy[i];
    return;
  }
  for (const Tap<T>& tap : axes[0])
    Spread(axes.subspan(1), image + tap.offset, weight * tap.weight, channels, dy);
}

// x and the inputs from `first_result` on, which are like y, have their channels last.
KernelPlan GradientPlan(const KernelRequest& request, size_t first_result) {
  KernelPlan plan = DensePlan(request, "scalar");
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (i == 0 || i >= first_result) plan.inputs[i] = Layout::ChannelsLast(request.input(i).dims);
  }
  return plan;
}

// A kernel that gives dx. `add(args, index, dx)` adds to that of one image, which starts as zeros.
template <class T, class Add>
BuiltKernel ByImage(const KernelRequest& request, const Context& context, size_t first_result,
                    Add add) {
  KernelPlan plan = GradientPlan(request, first_result);
  plan.outputs[0] = plan.inputs[0];
  const Dims& dims = request.input(0).dims;
  const std::int64_t size = ElementCount(dims) / dims[0];
  const std::int64_t work = ElementCount(dims) + 8 * ElementCount(request.input(first_result).dims);
  const WorkSplit split(context, dims[0], static_cast<double>(work), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.RunEach([&](int /*part*/, std::int64_t index) {
      T* const dx = args.out<T>() + index * size;
      std::fill_n(dx, size, T{0});
      add(args, index, dx);
    });
    return Status();
  });
}

// The taps of one point of a grid.
template <class T>
class GridPoint {
 public:
  GridPoint(const GridMethod& method, const Layout& image, const T* grid, std::int64_t point)
      : method_(method),
        image_(image),
        rank_(image.rank() - 2),
        coordinates_(grid + point * rank_) {
    for (size_t axis = 0; axis < rank_; ++axis) Find<false>(axis);
  }

  template <bool kSlopes>
  void Find(size_t axis) {
    axes_[axis] = method_.FindTaps<kSlopes>(coordinates_[rank_ - 1 - axis], image_.dims[axis + 2],
                                            image_.strides[axis + 2], room_[axis]);
  }
  std::span<const Taps<T>> axes() const { return {axes_.data(), rank_}; }

 private:
  const GridMethod& method_;
  const Layout& image_;
  size_t rank_;
  const T* coordinates_;
  std::array<std::array<Tap<T>, 4>, kMostSampledAxes> room_{};
  std::array<Taps<T>, kMostSampledAxes> axes_;
};

template <class T>
BuiltKernel BuildGridSampleInputGrad(const KernelRequest& request, const Context& context) {
  const GridMethod method(request.node);
  const Layout image = Layout::ChannelsLast(request.input(0).dims);
  const std::int64_t channels = image.dims[1];
  const std::int64_t points = ElementCount(request.input(2).dims) / channels / image.dims[0];
  return ByImage<T>(request, context, 2, [=](const LaunchArgs& args, std::int64_t index, T* dx) {
    for (std::int64_t point = index * points; point < (index + 1) * points; ++point) {
      const GridPoint<T> taps(method, image, args.in<T>(1), point);
      Spread<T>(taps.axes(), dx, 1, channels, args.in<T>(2) + point * channels);
    }
  });
}

template <class T>
BuiltKernel BuildGridSampleGridGrad(const KernelRequest& request, const Context& context) {
  const GridMethod method(request.node);
  KernelPlan plan = GradientPlan(request, 2);
  const Layout image = plan.inputs[0];
  const size_t rank = image.rank() - 2;
  const std::int64_t channels = image.dims[1];
  const std::int64_t points = ElementCount(request.input(2).dims) / channels;
  const std::int64_t per_image = points / image.dims[0];
  const WorkSplit split(context, points, static_cast<double>(points * 3 * (30 + channels)), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      std::vector<T> slopes(channels);
      for (std::int64_t point = begin; point < end; ++point) {
        const T* const pixels = args.in<T>(0) + point / per_image * image.strides[0];
        GridPoint<T> taps(method, image, args.in<T>(1), point);
        for (size_t axis = 0; axis < rank; ++axis) {
          std::ranges::fill(slopes, 0);
          taps.template Find<true>(axis);
          Blend<T>(taps.axes(), pixels, 1, channels, slopes.data());
          taps.template Find<false>(axis);
          args.out<T>()[(point + 1) * rank - 1 - axis] = std::inner_product(
              slopes.begin(), slopes.end(), args.in<T>(2) + point * channels, T{0});
        }
      }
    });
    return Status();
  });
}

// For one channel: adds `dy` to the first of the weighted pixels that equals `y`, if one does.
template <class T>
void CreditLargest(Taps<T> rows, Taps<T> columns, const T* x, T y, T dy, T* dx) {
  for (const Tap<T>& row : rows) {
    for (const Tap<T>& column : columns) {
      const std::int64_t at = row.offset + column.offset;
      const T weight = row.weight * column.weight;
      if (weight * x[at] != y) continue;
      dx[at] += weight * dy;
      return;
    }
  }
}

template <class T>
BuiltKernel BuildRoiAlignGrad(const KernelRequest& request, const Context& context) {
  const Layout image = Layout::ChannelsLast(request.input(0).dims);
  const Dims out = request.input(3).dims;
  const AlignedRegions<T> regions(request.node, out);
  const bool largest = request.node.Int("largest") != 0;
  const std::int64_t bins = out[2] * out[3];
  return ByImage<T>(request, context, 3, [=](const LaunchArgs& args, std::int64_t index, T* dx) {
    const T* const x = args.in<T>(0) + index * image.strides[0];
    std::vector<Tap<T>> rows;
    std::vector<Tap<T>> columns;
    for (std::int64_t region = 0; region < out[0]; ++region) {
      if (args.in<std::int64_t>(2)[region] != index) continue;
      const RegionSide<T> height = regions.Side(args.in<T>(1) + 4 * region, 2);
      const RegionSide<T> width = regions.Side(args.in<T>(1) + 4 * region, 3);
      const T share = 1 / std::max<T>(height.samples * width.samples, 1);
      for (std::int64_t bin = 0; bin < bins; ++bin) {
        height.FindTaps(bin / out[3], image.dims[2], image.strides[2], rows);
        width.FindTaps(bin % out[3], image.dims[3], image.strides[3], columns);
        const T* const y = args.in<T>(3) + (region * bins + bin) * out[1];
        const T* const dy = args.in<T>(4) + (region * bins + bin) * out[1];
        if (!largest) Spread<T>(std::array<Taps<T>, 2>{rows, columns}, dx, share, out[1], dy);
        for (std::int64_t i = 0; largest && i < out[1]; ++i)
          CreditLargest<T>(rows, columns, x + i, y[i], dy[i], dx + i);
      }
    }
  });
}

template <class T>
BuiltKernel BuildMaxRoiPoolGrad(const KernelRequest& request, const Context& context) {
  const Layout image = Layout::ChannelsLast(request.input(0).dims);
  const Dims out = request.input(2).dims;
  const PooledRegions<T> regions(request.node, image.dims, out);
  const std::int64_t bins = out[2] * out[3];
  return ByImage<T>(request, context, 2, [=](const LaunchArgs& args, std::int64_t index, T* dx) {
    const T* const x = args.in<T>(0) + index * image.strides[0];
    std::array<std::vector<Tap<T>>, 2> taps;
    for (std::int64_t bin = 0; bin < out[0] * bins; ++bin) {
      const T* const region = args.in<T>(1) + bin / bins * 5;
      if (ToIndex(region[0]) != index) continue;
      for (const size_t axis : {2, 3}) {
        const auto [begin, end] =
            regions.PixelsOf(region, axis, axis == 2 ? bin % bins / out[3] : bin % out[3]);
        taps[axis - 2].clear();
        for (std::int64_t i = begin; i < end; ++i)
          taps[axis - 2].push_back({i * image.strides[axis], 1});
      }
      for (std::int64_t i = 0, at = bin * out[1]; i < out[1]; ++i, ++at)
        CreditLargest<T>(taps[0], taps[1], x + i, args.in<T>(2)[at], args.in<T>(3)[at], dx + i);
    }
  });
}

}  // namespace

KernelDef GridSampleInputGradKernel() {
  return {TakesWideFloat,
          BuildFloat<BuildGridSampleInputGrad<float>, BuildGridSampleInputGrad<double>>};
}
KernelDef GridSampleGridGradKernel() {
  return {TakesWideFloat,
          BuildFloat<BuildGridSampleGridGrad<float>, BuildGridSampleGridGrad<double>>};
}
KernelDef RoiAlignGradKernel() {
  return {TakesWideFloat, BuildFloat<BuildRoiAlignGrad<float>, BuildRoiAlignGrad<double>>};
}
KernelDef MaxRoiPoolGradKernel() {
  return {TakesWideFloat, BuildFloat<BuildMaxRoiPoolGrad<float>, BuildMaxRoiPoolGrad<double>>};
}

}  // namespace greenroom::cpu
