#include "device/cpu/depthwise_loops.h"

#include <algorithm>

#include "device/cpu/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/depthwise_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kLanes = kLanesOf<float>;

// `kAcross` is the number of taps across, or 0 for any.
template <int kWindows, int kAcross>
HWY_NOINLINE void ConvolveWindows(const DepthwiseRun& run, std::int64_t first) {
  const Tag<float> tag;
  const DepthwiseRun r = run;
  const std::int64_t across = kAcross > 0 ? kAcross : r.taps_across;
  for (std::int64_t next = 0; next < r.channels; next += kLanes) {
    // The last vector may overlap the one before it.
    const std::int64_t channel = std::min(next, r.channels - kLanes);
    Vector<float> sums[kWindows];
    HWY_UNROLL(6)
    for (int i = 0; i < kWindows; ++i) sums[i] = hn::Zero(tag);
    const float* in = r.in + first * r.in_window + channel;
    const float* weights = r.weights + channel;
    for (std::int64_t y = 0; y < r.taps_down; ++y, in += r.in_down, weights += r.weights_down) {
      HWY_UNROLL(3)
      for (std::int64_t x = 0; x < across; ++x) {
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

template <int kAcross>
void ConvolveRun(const DepthwiseRun& run) {
  std::int64_t first = 0;
  for (; run.windows - first >= 6; first += 6) ConvolveWindows<6, kAcross>(run, first);
  for (; run.windows - first >= 2; first += 2) ConvolveWindows<2, kAcross>(run, first);
  if (first < run.windows) ConvolveWindows<1, kAcross>(run, first);
}

void Convolve(const DepthwiseRun& run) {
  (run.taps_across == 3 ? ConvolveRun<3> : ConvolveRun<0>)(run);
}

DepthwiseLoops MakeDepthwiseLoops() { return {kLanes, Convolve}; }

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(DepthwiseLoops)
#endif
