// The direct sum, for the outputs that Winograd's method did not get finite.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "device/cpu/conv/winograd_tiles.h"

namespace greenroom::cpu {

// `inputs` and `outputs` are one tile's pixels. A null input adds nothing, and a null output is
// left out. `taps(in, out)` gives the 3 x 3 weights between two channels. `bias` may be null.
template <class T, class Taps>
void SumDirectly(const std::array<const T*, 16>& inputs, std::int64_t depth,
                 std::array<T*, 4> outputs, std::int64_t width, const T* bias, const Taps& taps) {
  const auto input = [&](size_t output, size_t tap) {
    return inputs[(output / 2 + tap / 3) * 4 + output % 2 + tap % 3];
  };
  // Where a window holds a NaN, the results are NaN and right. So a run that has diverged is not
  // slowed down much.
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (size_t tap = 0; outputs[i] != nullptr && tap < kWinogradTaps; ++tap) {
      const T* const pixel = input(i, tap);
      if (pixel != nullptr && std::any_of(pixel, pixel + depth, [](T x) { return std::isnan(x); }))
        outputs[i] = nullptr;
    }
  }
  for (std::int64_t out = 0; out < width; ++out) {
    const auto is_lost = [out](const T* pixel) {
      return pixel != nullptr && !std::isfinite(pixel[out]);
    };
    if (std::ranges::none_of(outputs, is_lost)) continue;
    std::array<T, 4> sums;
    sums.fill(bias != nullptr ? bias[out] : 0);
    const auto is_nan = [](T sum) { return std::isnan(sum); };
    for (std::int64_t in = 0; in < depth && !std::ranges::all_of(sums, is_nan); ++in) {
      const std::array<T, kWinogradTaps> weights = taps(in, out);
      for (size_t i = 0; i < sums.size(); ++i) {
        for (size_t tap = 0; tap < weights.size(); ++tap) {
          if (const T* const pixel = input(i, tap)) sums[i] += pixel[in] * weights[tap];
        }
      }
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      if (is_lost(outputs[i])) outputs[i][out] = sums[i];
    }
  }
}

}  // namespace greenroom::cpu
