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
#include "graph/kernel_ops/image_ops.h"

namespace greenroom::cpu {
namespace {

// A pixel's offset along one axis, in elements, and its weight.
template <class T>
struct Tap {
  std::int64_t offset;
  T weight;
};
template <class T>
using Taps = std::span<const Tap<T>>;

// Adds to `out` the pixels at every combination of one tap from each of `axes`.
template <class T>
void Blend(std::span<const Taps<T>> axes, const T* image, T weight, std::int64_t channels, T* out) {
  if (axes.size() > 1) {
    for (const Tap<T>& tap : axes[0]) {
      Blend(axes.subspan(1), image + tap.offset, weight * tap.weight, channels, out);
    }
    return;
  }
  constexpr std::int64_t kBlock = 8;  // Loops of a fixed length become vector code.
  std::int64_t channel = 0;
  for (; channel + kBlock <= channels; channel += kBlock) {
    std::array<T, kBlock> sums{};
    for (const Tap<T>& tap : axes[0]) {
      for (std::int64_t i = 0; i < kBlock; ++i)
        sums[i] += tap.weight * image[tap.offset + channel + i];
    }
    for (std::int64_t i = 0; i < kBlock; ++i) out[channel + i] += weight * sums[i];
  }
  for (; channel < channels; ++channel) {
    T sum = 0;
    for (const Tap<T>& tap : axes[0]) sum += tap.weight * image[tap.offset + channel];
    out[channel] += weight * sum;
  }
}

// The image and the output have their channels last, and the other inputs are row-major.
KernelPlan ChannelsLastPlan(const KernelRequest& request) {
  KernelPlan plan = DensePlan(request, "scalar");
  plan.inputs[0] = Layout::ChannelsLast(request.input(0).dims);
  plan.outputs[0] = Layout::ChannelsLast(request.output().dims);
  return plan;
}

// A whole number, within a range far wider than any image. NaN goes to its lower end.
template <class T>
std::int64_t ToIndex(T whole) {
  constexpr T kFar = 0x1p40;
  return static_cast<std::int64_t>(whole > -kFar ? std::min(whole, kFar) : -kFar);
}

struct GridMethod {
  Interpolation interpolation;
  Border border;
  GridUnits units;

  // The pixel that stands for `index` on an axis of `size`, or -1 for a zero.
  std::int64_t Pixel(std::int64_t index, std::int64_t size) const {
    if (index >= 0 && index < size) return index;
    if (border == Border::kZeros) return -1;
    if (border == Border::kEdge || size == 1) return index < 0 ? 0 : size - 1;
    const bool repeats_edge = units == GridUnits::kEdges;
    const std::int64_t period = repeats_edge ? 2 * size : 2 * size - 2;
    const std::int64_t phase = (index % period + period) % period;
    return phase < size ? phase : period - phase - (repeats_edge ? 1 : 0);
  }

  template <class T>
  Taps<T> FindTaps(T coordinate, std::int64_t size, std::int64_t stride,
                   std::array<Tap<T>, 4>& room) const {
    const auto length = static_cast<T>(size);
    T position = coordinate;
    if (units == GridUnits::kEdges) position = ((coordinate + 1) * length - 1) / 2;
    if (units == GridUnits::kCentres) position = (coordinate + 1) / 2 * (length - 1);
    size_t count = 0;
    const auto add = [&](std::int64_t index, T weight) {
      const std::int64_t pixel = Pixel(index, size);
      if (pixel >= 0) room[count++] = {pixel * stride, weight};
    };
    const T whole = std::floor(position);
    const T fraction = std::isinf(position) ? 0 : position - whole;
    const std::int64_t index = ToIndex(whole);
    if (interpolation == Interpolation::kNearest) {
      add(ToIndex(std::nearbyint(position)), 1);
    } else if (interpolation == Interpolation::kLinear) {
      add(index, 1 - fraction);
      add(index + 1, fraction);
    } else {
      for (std::int64_t i = -1; i <= 2; ++i) {
        add(index + i, CubicWeight<T>(std::abs(static_cast<T>(i) - fraction), -0.75));
      }
    }
    return {room.data(), count};
  }
};

template <class T>
BuiltKernel BuildGridSample(const KernelRequest& request, const Context& context) {
  const GridMethod method{static_cast<Interpolation>(request.node.Int("interpolation")),
                          static_cast<Border>(request.node.Int("border")),
                          static_cast<GridUnits>(request.node.Int("units"))};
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

// One side of a region of RoiAlign.
template <class T>
struct RegionSide {
  T start;
  T bin;
  T samples;  // In each bin.

  // Two taps for each sample of bin `index` that falls on the image.
  void FindTaps(std::int64_t index, std::int64_t size, std::int64_t stride,
                std::vector<Tap<T>>& taps) const {
    taps.clear();
    for (std::int64_t i = 0; static_cast<T>(i) < samples; ++i) {
      const T at =
          start + static_cast<T>(index) * bin + (static_cast<T>(i) + T{0.5}) * bin / samples;
      if (!(at >= -1 && at <= static_cast<T>(size))) continue;
      const std::int64_t low = std::min(static_cast<std::int64_t>(std::max<T>(at, 0)), size - 1);
      const T fraction = low == size - 1 ? 0 : std::max<T>(at, 0) - static_cast<T>(low);
      taps.push_back({low * stride, 1 - fraction});
      taps.push_back({std::min(low + 1, size - 1) * stride, fraction});
    }
  }
};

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
  const auto side = [out, scale = T{request.node.Float("spatial_scale")},
                     half_pixel = request.node.Int("half_pixel") != 0,
                     ratio = static_cast<T>(request.node.Int("sampling_ratio"))](
                        const LaunchArgs& args, std::int64_t region, size_t axis) {
    const T* const bounds = args.in<T>(1) + 4 * region + (3 - axis);
    const T shift = half_pixel ? 0.5 : 0;
    const T start = bounds[0] * scale - shift;
    const T length = bounds[2] * scale - shift - start;
    const T bin = (half_pixel ? length : std::max<T>(length, 1)) / static_cast<T>(out[axis]);
    return RegionSide<T>{start, bin, ratio > 0 ? ratio : bin > 0 ? std::ceil(bin) : 0};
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
  // The pixels of one bin along `axis`, as a half-open range.
  const auto pixels_of = [image, out, scale = T{request.node.Float("spatial_scale")}](
                             const T* region, size_t axis, std::int64_t bin) {
    const std::int64_t start = ToIndex(std::round(region[4 - axis] * scale));
    const std::int64_t last = ToIndex(std::round(region[6 - axis] * scale));
    const T step =
        static_cast<T>(std::max<std::int64_t>(last - start + 1, 1)) / static_cast<T>(out[axis]);
    const auto inside = [&](T offset) {
      return std::clamp<std::int64_t>(start + ToIndex(offset), 0, image.dims[axis]);
    };
    return std::pair(inside(std::floor(static_cast<T>(bin) * step)),
                     inside(std::ceil(static_cast<T>(bin + 1) * step)));
  };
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
        const auto [top, bottom] = pixels_of(region, 2, bin % bins / out[3]);
        const auto [left, right] = pixels_of(region, 3, bin % out[3]);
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
