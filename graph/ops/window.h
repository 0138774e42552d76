// How a window slides over the spatial axes, from a node's attributes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "graph/ir/op_context.h"

namespace greenroom {

// Small enough that no product of two overflows.
inline constexpr std::int64_t kLargestExtent = (1 << 30) - 1;
// Libraries take time and scratch space in proportion to these, whatever the size of the output.
inline constexpr std::int64_t kMostPaddingBeyondInput = 1 << 14;

// Each member has one entry for each spatial axis.
struct Window {
  Shape input;
  Dims kernel;
  Dims strides;
  Dims dilations;
  Shape before;
  Shape after;
  std::string auto_pad;

  std::int64_t Reach(size_t i) const { return (kernel[i] - 1) * dilations[i] + 1; }
  bool PadsToSame() const { return auto_pad.starts_with("SAME"); }

  void SplitPadding(size_t i, Dim total) {
    before[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }

  Attributes ToAttributes() const {
    return {{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}};
  }
  SizeAttributes Pads() const { return {{"pads_begin", before}, {"pads_end", after}}; }
};

// Checks that there are `count` values, from `lowest` to kLargestExtent.
Status CheckExtents(std::string_view name, const Shape& values, size_t count, std::int64_t lowest);

// `input` includes the batch and channel axes.
Result<Window> ReadWindow(OpContext& op, const Shape& input, const Dims& kernel);

// Settles automatic padding and returns the number of window positions on each axis.
Result<Shape> Slide(Window& window, bool round_up);

// Where each tap of each window falls along spatial `axis` of the padded input, as int64. The shape
// is the kernel's followed by `counts`, which Slide gave.
ValueId PaddedCoordinates(OpContext& op, const Window& window, const Shape& counts, size_t axis);

}  // namespace greenroom
