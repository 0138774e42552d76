#pragma once

#include <cstdint>

#include "device/cpu/conv/window_axes.h"

namespace greenroom::cpu {

// Copies each window of a convolution to a row. An image is `planes` arrays of pixels, which have
// `pixel` bytes each. A row has a run of bytes for each plane and each line of its window.
class Unfolder {
 public:
  using Range = WindowAxis::Range;

  Unfolder(const WindowAxes& axes, std::int64_t planes, std::int64_t pixel)
      : axes_(axes), planes_(planes), pixel_(pixel) {}

  // `windows` count on through the batch, and the padding is bytes of `zero`. The rows are `stride`
  // bytes apart, and what lies between them may be overwritten.
  void Unfold(const void* images, std::uint8_t zero, Range windows, void* to,
              std::int64_t stride) const;

 private:
  // `line` is null in the padding. `to` is in the row of the first of `windows`.
  void UnfoldLine(const std::uint8_t* line, std::uint8_t zero, Range windows, std::uint8_t* to,
                  std::int64_t stride) const;

  WindowAxes axes_;
  std::int64_t planes_;
  std::int64_t pixel_;
  std::int64_t run_ = axes_[2].taps * pixel_;
  // The taps of these windows are one stretch of the line.
  Range whole_ = axes_[2].dilation == 1 ? axes_[2].WholeWindows() : Range{0, 0};
};

}  // namespace greenroom::cpu
