// Which pixels the sampling kernels and their gradients read, and with what weights. The channels
// are last. Any coordinate is safe, NaN included.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/kernel_ops/image_ops.h"

namespace greenroom::cpu {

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

// The derivative of CubicWeight, for distances up to 2.
template <class T>
T CubicSlope(T distance, T a) {
  if (distance <= 1) return (3 * (a + 2) * distance - 2 * (a + 3)) * distance;
  return a * (distance - 2) * (3 * distance - 4);
}

// A whole number, within a range far wider than any image. NaN goes to its lower end.
template <class T>
std::int64_t ToIndex(T whole) {
  constexpr T kFar = 0x1p40;
  return static_cast<std::int64_t>(whole > -kFar ? std::min(whole, kFar) : -kFar);
}

struct GridMethod {
  explicit GridMethod(const Node& node)
      : interpolation(static_cast<Interpolation>(node.Int("interpolation"))),
        border(static_cast<Border>(node.Int("border"))),
        units(static_cast<GridUnits>(node.Int("units"))) {}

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

  // With `kSlopes`, each weight is replaced with its derivative for the coordinate.
  template <bool kSlopes = false, class T>
  Taps<T> FindTaps(T coordinate, std::int64_t size, std::int64_t stride,
                   std::array<Tap<T>, 4>& room) const {
    const auto length = static_cast<T>(size);
    T position = coordinate;
    if (units == GridUnits::kEdges) position = ((coordinate + 1) * length - 1) / 2;
    if (units == GridUnits::kCentres) position = (coordinate + 1) / 2 * (length - 1);
    T speed = 1;
    if (units != GridUnits::kPixels) speed = (units == GridUnits::kEdges ? length : length - 1) / 2;
    size_t count = 0;
    const auto add = [&](std::int64_t index, T weight, T slope) {
      const std::int64_t pixel = Pixel(index, size);
      if (pixel >= 0) room[count++] = {pixel * stride, kSlopes ? slope * speed : weight};
    };
    const T whole = std::floor(position);
    const T fraction = std::isinf(position) ? 0 : position - whole;
    const std::int64_t index = ToIndex(whole);
    if (interpolation == Interpolation::kNearest) {
      add(ToIndex(std::nearbyint(position)), 1, 0);
    } else if (interpolation == Interpolation::kLinear) {
      add(index, 1 - fraction, -1);
      add(index + 1, fraction, 1);
    } else {
      for (std::int64_t i = -1; i <= 2; ++i) {
        const T distance = std::abs(static_cast<T>(i) - fraction);
        add(index + i, CubicWeight<T>(distance, -0.75),
            CubicSlope<T>(distance, -0.75) * (i > 0 ? -1 : 1));
      }
    }
    return {room.data(), count};
  }
};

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

// How RoiAlign cuts regions into the bins of `out`.
template <class T>
class AlignedRegions {
 public:
  AlignedRegions(const Node& node, Dims out)
      : out_(std::move(out)),
        scale_(node.Float("spatial_scale")),
        half_pixel_(node.Int("half_pixel") != 0),
        ratio_(static_cast<T>(node.Int("sampling_ratio"))) {}

  RegionSide<T> Side(const T* region, size_t axis) const {
    const T* const bounds = region + (3 - axis);
    const T shift = half_pixel_ ? 0.5 : 0;
    const T start = bounds[0] * scale_ - shift;
    const T length = bounds[2] * scale_ - shift - start;
    const T bin = (half_pixel_ ? length : std::max<T>(length, 1)) / static_cast<T>(out_[axis]);
    return {start, bin, ratio_ > 0 ? ratio_ : bin > 0 ? std::ceil(bin) : 0};
  }

 private:
  Dims out_;
  T scale_;
  bool half_pixel_;
  T ratio_;
};

// And how MaxRoiPool does.
template <class T>
class PooledRegions {
 public:
  PooledRegions(const Node& node, Dims image, Dims out)
      : image_(std::move(image)), out_(std::move(out)), scale_(node.Float("spatial_scale")) {}

  // The pixels of one bin along `axis`, as a half-open range.
  std::pair<std::int64_t, std::int64_t> PixelsOf(const T* region, size_t axis,
                                                 std::int64_t bin) const {
    const std::int64_t start = ToIndex(std::round(region[4 - axis] * scale_));
    const std::int64_t last = ToIndex(std::round(region[6 - axis] * scale_));
    const T step =
        static_cast<T>(std::max<std::int64_t>(last - start + 1, 1)) / static_cast<T>(out_[axis]);
    const auto inside = [&](T offset) {
      return std::clamp<std::int64_t>(start + ToIndex(offset), 0, image_[axis]);
    };
    return {inside(std::floor(static_cast<T>(bin) * step)),
            inside(std::ceil(static_cast<T>(bin + 1) * step))};
  }

 private:
  Dims image_;
  Dims out_;
  T scale_;
};

}  // namespace greenroom::cpu
