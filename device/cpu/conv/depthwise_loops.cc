#include "device/cpu/conv/depthwise_loops.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/conv/depthwise_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kLanes = kLanesOf<float>;

template <int kWindows>
HWY_NOINLINE void ConvolveWindows(const DepthwiseRun& run, std::int64_t first) {
  const Tag<float> tag;
  const DepthwiseRun r = run;
  for (std::int64_t next = 0; next < r.channels; next += kLanes) {
    // The last vector may overlap the one before it.
    const std::int64_t channel = std::min(next, r.channels - kLanes);
    Vector<float> sums[kWindows];
    HWY_UNROLL(6)
    for (int i = 0; i < kWindows; ++i) sums[i] = hn::Zero(tag);
    const float* weights = r.weights + channel;
    for (std::int64_t y = 0; y < r.taps_down; ++y, weights += r.weights_down) {
      const float* const in = r.in + r.LineAt(y) + first * r.in_window + channel;
      for (std::int64_t x = 0; x < r.taps_across; ++x) {
        const Vector<float> weight = hn::LoadU(tag, weights + x * r.channels);
        HWY_UNROLL(6)
        for (int i = 0; i < kWindows; ++i) {
          sums[i] =
              hn::MulAdd(hn::LoadU(tag, in + x * r.in_across + i * r.in_window), weight, sums[i]);
        }
      }
    }
    const Vector<float> bias = r.bias != nullptr ? hn::LoadU(tag, r.bias + channel) : hn::Zero(tag);
    HWY_UNROLL(6)
    for (int i = 0; i < kWindows; ++i) {
      Vector<float> result = sums[i] + bias;
      if (r.clamp != nullptr) result = Clamped(result, r.clamp->low, r.clamp->high);
      hn::StoreU(result, tag, r.out + (first + i) * r.out_window + channel);
    }
  }
}

void Convolve(const DepthwiseRun& run) {
  std::int64_t first = 0;
  for (; run.windows - first >= 6; first += 6) ConvolveWindows<6>(run, first);
  for (; run.windows - first >= 2; first += 2) ConvolveWindows<2>(run, first);
  if (first < run.windows) ConvolveWindows<1>(run, first);
}

constexpr int kSlidWindows = 7;

// Of the pixels that these windows cover, those from `begin` to `end` exist. With `kWhole`, that is
// all but perhaps the first and the last half window.
template <int kTaps, int kStride, bool kWhole>
HWY_NOINLINE void SlideWindows(const DepthwiseRun& run, std::int64_t column, int begin, int end) {
  constexpr int kPixels = (kSlidWindows - 1) * kStride + kTaps;
  const Tag<float> tag;
  const DepthwiseRun r = run;
  const Clamp clamp = r.clamp != nullptr ? *r.clamp : Clamp{-HUGE_VALF, HUGE_VALF};
  for (std::int64_t next = 0; next < r.channels; next += kLanes) {
    const std::int64_t channel = std::min(next, r.channels - kLanes);
    Vector<float> sums[kSlidWindows];
    HWY_UNROLL(7)
    for (int i = 0; i < kSlidWindows; ++i) sums[i] = hn::Zero(tag);
    for (std::int64_t y = 0; y < r.taps_down; ++y) {
      Vector<float> weights[kTaps];
      HWY_UNROLL(7)
      for (int x = 0; x < kTaps; ++x)
        weights[x] = hn::LoadU(tag, r.weights + y * r.weights_down + x * r.channels + channel);
      std::int64_t at = r.LineAt(y) + column * r.channels + channel;
      HWY_UNROLL(19)
      for (int pixel = 0; pixel < kPixels; ++pixel, at += r.channels) {
        if ((!kWhole || pixel < kTaps / 2) && pixel < begin) continue;
        if ((!kWhole || pixel >= kPixels - kTaps / 2) && pixel >= end) continue;
        const Vector<float> value = hn::LoadU(tag, r.in + at);
        HWY_UNROLL(7)
        for (int i = 0; i < kSlidWindows; ++i) {
          const int x = pixel - i * kStride;
          if (x >= 0 && x < kTaps) sums[i] = hn::MulAdd(value, weights[x], sums[i]);
        }
      }
    }
    const Vector<float> bias = r.bias != nullptr ? hn::LoadU(tag, r.bias + channel) : hn::Zero(tag);
    HWY_UNROLL(7)
    for (int i = 0; i < kSlidWindows; ++i) {
      if (kWhole || i < r.windows)
        hn::StoreU(Clamped(sums[i] + bias, clamp.low, clamp.high), tag,
                   r.out + i * r.out_window + channel);
    }
  }
}

template <int kTaps, int kStride>
void Slide(const DepthwiseLine& line) {
  DepthwiseRun part = line.run;
  for (std::int64_t first = 0; first < line.run.windows; first += kSlidWindows) {
    part.windows = std::min<std::int64_t>(kSlidWindows, line.run.windows - first);
    part.out = line.run.out + first * part.out_window;
    const std::int64_t column = line.first_column + first * kStride;
    const std::int64_t pixels = (part.windows - 1) * kStride + kTaps;
    const auto begin = static_cast<int>(std::clamp<std::int64_t>(-column, 0, pixels));
    const auto end = static_cast<int>(std::clamp<std::int64_t>(line.columns - column, 0, pixels));
    const bool whole =
        part.windows == kSlidWindows && begin <= kTaps / 2 && end >= pixels - kTaps / 2;
    (whole ? SlideWindows<kTaps, kStride, true> : SlideWindows<kTaps, kStride, false>)(part, column,
                                                                                       begin, end);
  }
}

DepthwiseLoops::Slide FindSlide(std::int64_t taps, std::int64_t stride) {
  if (taps == 3 && stride <= 2) return stride == 1 ? Slide<3, 1> : Slide<3, 2>;
  if (taps == 5 && stride <= 2) return stride == 1 ? Slide<5, 1> : Slide<5, 2>;
  return taps == 7 && stride == 1 ? Slide<7, 1> : nullptr;
}

DepthwiseLoops MakeDepthwiseLoops() { return {kLanes, Convolve, FindSlide}; }

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(DepthwiseLoops)
#endif
