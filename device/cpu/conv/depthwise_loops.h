// The inner loop of depthwise convolutions.
#pragma once

#include <cstdint>
#include <limits>

#include "device/cpu/gemm/panel_loops.h"

namespace greenroom::cpu {

// Neighbouring windows of a line that have the same taps inside the image. The image, the weights
// and the output are channels last, and the steps count elements.
struct DepthwiseRun {
  std::int64_t windows;
  std::int64_t channels;  // At least DepthwiseLoops::lanes.
  std::int64_t taps_down;
  std::int64_t taps_across;
  const float* in;  // At the first window's first tap.
  std::int64_t in_down;
  std::int64_t in_across;
  std::int64_t in_window;
  const float* weights;  // At that tap.
  std::int64_t weights_down;
  const float* bias;   // It may be null.
  const Clamp* clamp;  // Likewise.
  float* out;
  std::int64_t out_window;
  // Where the lines lie in a ring: those from this tap on are `ring` elements further back.
  std::int64_t first_wrapped = std::numeric_limits<std::int64_t>::max();
  std::int64_t ring = 0;

  std::int64_t LineAt(std::int64_t tap) const {
    return tap * in_down - (tap >= first_wrapped ? ring : 0);
  }
};

// Neighbouring windows of a line, whose taps lie side by side and may stick out of its ends.
struct DepthwiseLine {
  DepthwiseRun run;  // `in` and `weights` are at the start of a row, and `in_window` is not used.
  std::int64_t first_column;  // Of the first window's first tap.
  std::int64_t columns;       // Of the image.
};

// Vectorised for this processor.
struct DepthwiseLoops {
  static DepthwiseLoops Get();

  std::int64_t lanes;
  void (*convolve)(const DepthwiseRun& run);
  // The same sums with each pixel read once for several windows. Null unless the window is a usual
  // one.
  using Slide = void (*)(const DepthwiseLine& line);
  Slide (*find_slide)(std::int64_t taps_across, std::int64_t stride);
};

}  // namespace greenroom::cpu
