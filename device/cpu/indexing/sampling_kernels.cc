// Kernels that read an image at coordinates which come from the data, with the channels last. Any
// coordinate is safe, NaN included.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/errors.h"
#include "device/cpu/indexing/image_kernels.h"
#include "device/cpu/indexing/sampling_taps.h"

namespace greenroom::cpu {
namespace {

// The image and the output have their channels last, and the other inputs are row-major.
KernelPlan ChannelsLastPlan(const KernelRequest& request) {
  KernelPlan plan = DensePlan(request, "scalar");
  plan.inputs[0] = Layout::ChannelsLast(request.input(0).dims);
  plan.outputs[0] = Layout::ChannelsLast(request.output().dims);
  return plan;
}

template <class T>
BuiltKernel BuildGridSample(const KernelRequest& request, const Context& context) {
  const GridMethod method(request.node);
  KernelPlan plan = ChannelsLastPlan(request);
  const Layout image = plan.inputs[0];
  const size_t rank = image.rank() - 2;
  const std::int64_t channels = image.dims[1];
  const std::int64_t points = ElementCount(request.output().dims) / channels;
  const std::int64_t per_image = points / image.dims[0];
  const WorkSplit split(context, points, static_cast<double>(points * (30 + channels)), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      std::array<std::array<Tap<T>, 4>, kMostSampledAxes> room{};
      std::array<Taps<T>, kMostSampledAxes> axes;
      for (std::int64_t point = begin; point < end; ++point) {
        const T* const coordinates = args.in<T>(1) + point * rank;
        for (size_t i = 0; i < rank; ++i) {
          axes[i] = method.FindTaps(coordinates[rank - 1 - i], image.dims[i + 2],
                                    image.strides[i + 2], room[i]);
        }
        T* const out = args.out<T>() + point * channels;
        std::fill_n(out, channels, 0);
        Blend<T>({axes.data(), rank}, args.in<T>(0) + point / per_image * image.strides[0], 1,
                 channels, out);
      }
    });
    return Status();
  });
}

Status CheckImageIndex(std::int64_t region, std::int64_t index, std::int64_t images) {
  if (index >= 0 && index < images) return {};
  return Failed("region {} is in image {}, and the batch has {}", region, index, images);
}

// As in ONNX, the maximum is over weighted pixels and not over interpolated samples.
template <class T>
void LargestTerm(Taps<T> rows, Taps<T> columns, const T* image, std::int64_t channels, T* out) {
  for (const Tap<T>& row : rows) {
    for (const Tap<T>& column : columns) {
      const T* const pixel = image + row.offset + column.offset;
      const T weight = row.weight * column.weight;
      for (std::int64_t i = 0; i < channels; ++i) out[i] = std::max(out[i], weight * pixel[i]);
    }
  }
}

template <class T>
BuiltKernel BuildRoiAlign(const KernelRequest& request, const Context& context) {
  KernelPlan plan = ChannelsLastPlan(request);
  const Layout image = plan.inputs[0];
  const Dims out = request.output().dims;
  const bool largest = request.node.Int("largest") != 0;
  const auto side = [regions = AlignedRegions<T>(request.node, out)](
                        const LaunchArgs& args, std::int64_t region, size_t axis) {
    return regions.Side(args.in<T>(1) + 4 * region, axis);
  };
  const WorkSplit split(context, out[0] * out[2], 4 * static_cast<double>(ElementCount(out)), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    const auto* const images = args.in<std::int64_t>(2);
    for (std::int64_t region = 0; region < out[0]; ++region) {
      GR_TRY(CheckImageIndex(region, images[region], image.dims[0]));
      for (const size_t axis : {2, 3}) {
        if (side(args, region, axis).samples >
            static_cast<T>(image.dims[axis] + kMostSamplesPerBin)) {
          return Failed("a bin of region {} exceeds the image by more than the limit of {} pixels",
                        region, kMostSamplesPerBin);
        }
      }
    }
    split.Run([&](std::int64_t begin, std::int64_t end) {
      std::vector<Tap<T>> rows;
      std::vector<Tap<T>> columns;
      for (std::int64_t line = begin; line < end; ++line) {
        const std::int64_t region = line / out[2];
        const T* const pixels = args.in<T>(0) + images[region] * image.strides[0];
        const RegionSide<T> height = side(args, region, 2);
        const RegionSide<T> width = side(args, region, 3);
        const T samples = std::max<T>(height.samples * width.samples, 1);
        height.FindTaps(line % out[2], image.dims[2], image.strides[2], rows);
        for (std::int64_t bin = 0; bin < out[3]; ++bin) {
          width.FindTaps(bin, image.dims[3], image.strides[3], columns);
          T* const result = args.out<T>() + (line * out[3] + bin) * out[1];
          // A sample off the image counts as zero.
          const bool all_inside = static_cast<T>(rows.size() * columns.size()) == 4 * samples;
          std::fill_n(result, out[1],
                      largest && all_inside ? -std::numeric_limits<T>::infinity() : 0);
          if (largest) {
            LargestTerm<T>(rows, columns, pixels, out[1], result);
          } else {
            Blend<T>(std::array<Taps<T>, 2>{rows, columns}, pixels, 1 / samples, out[1], result);
          }
        }
      }
    });
    return Status();
  });
}

template <class T>
BuiltKernel BuildMaxRoiPool(const KernelRequest& request, const Context& context) {
  KernelPlan plan = ChannelsLastPlan(request);
  const Layout image = plan.inputs[0];
  const Dims out = request.output().dims;
  const PooledRegions<T> regions(request.node, image.dims, out);
  const std::int64_t bins = out[2] * out[3];
  const WorkSplit split(context, out[0] * bins, 8 * static_cast<double>(ElementCount(out)), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    for (std::int64_t region = 0; region < out[0]; ++region) {
      GR_TRY(CheckImageIndex(region, ToIndex(args.in<T>(1)[5 * region]), image.dims[0]));
    }
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t bin = begin; bin < end; ++bin) {
        const T* const region = args.in<T>(1) + bin / bins * 5;
        const T* const pixels = args.in<T>(0) + ToIndex(region[0]) * image.strides[0];
        const auto [top, bottom] = regions.PixelsOf(region, 2, bin % bins / out[3]);
        const auto [left, right] = regions.PixelsOf(region, 3, bin % out[3]);
        T* const result = args.out<T>() + bin * out[1];
        const bool empty = top >= bottom || left >= right;
        std::fill_n(result, out[1], empty ? 0 : -std::numeric_limits<T>::infinity());
        for (std::int64_t y = top; y < bottom; ++y) {
          for (std::int64_t x = left; x < right; ++x) {
            const T* const pixel = pixels + y * image.strides[2] + x * image.strides[3];
            for (std::int64_t i = 0; i < out[1]; ++i) result[i] = std::max(result[i], pixel[i]);
          }
        }
      }
    });
    return Status();
  });
}

}  // namespace

KernelDef GridSampleKernel() {
  return {TakesWideFloat, BuildFloat<BuildGridSample<float>, BuildGridSample<double>>};
}
KernelDef RoiAlignKernel() {
  return {TakesWideFloat, BuildFloat<BuildRoiAlign<float>, BuildRoiAlign<double>>};
}
KernelDef MaxRoiPoolKernel() {
  return {TakesWideFloat, BuildFloat<BuildMaxRoiPool<float>, BuildMaxRoiPool<double>>};
}

}  // namespace greenroom::cpu
