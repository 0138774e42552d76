#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "graph/ir/graph.h"

namespace greenroom::cpu {

// How a window slides along one spatial axis.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;

  // Where a tap of the window at `position` falls in the input, or outside it.
  std::int64_t InputAt(std::int64_t position, std::int64_t tap) const {
    return position * stride - padding + tap * dilation;
  }

  struct Range {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t size() const { return end - begin; }
  };
  // The taps of one window that fall inside the input.
  Range TapsInside(std::int64_t position) const {
    return Inside(InputAt(position, 0), dilation, taps);
  }
  // The windows in which one tap does.
  Range WindowsInside(std::int64_t tap) const { return Inside(InputAt(0, tap), stride, output); }

  // The windows in which all do. `end` may lie before `begin`.
  Range WholeWindows() const { return {WindowsInside(0).begin, WindowsInside(taps - 1).end}; }

  // Which of `count` places, `step` apart from `first` on, are inside the input.
  Range Inside(std::int64_t first, std::int64_t step, std::int64_t count) const {
    const auto steps = [&](std::int64_t distance) {
      return std::clamp<std::int64_t>(step == 1 ? distance : (distance + step - 1) / step, 0,
                                      count);
    };
    return {steps(-first), steps(input - first)};
  }
};

// A node's one to three spatial axes, after as many trivial ones as make three.
using WindowAxes = std::array<WindowAxis, 3>;

inline std::int64_t InputCount(const WindowAxes& axes) {
  return axes[0].input * axes[1].input * axes[2].input;
}
inline std::int64_t OutputCount(const WindowAxes& axes) {
  return axes[0].output * axes[1].output * axes[2].output;
}
inline std::int64_t TapCount(const WindowAxes& axes) {
  return axes[0].taps * axes[1].taps * axes[2].taps;
}

// Where a tap of a window falls, or -1 in the padding. All three count in row-major order.
inline std::int64_t InputPosition(const WindowAxes& axes, std::int64_t window, std::int64_t tap) {
  std::int64_t position = 0;
  std::int64_t stride = 1;
  for (size_t i = 3; i-- > 0; stride *= axes[i].input) {
    const std::int64_t at = axes[i].InputAt(window % axes[i].output, tap % axes[i].taps);
    if (at < 0 || at >= axes[i].input) return -1;
    position += at * stride;
    window /= axes[i].output;
    tap /= axes[i].taps;
  }
  return position;
}

// `input` and `output` are the shapes of the forward op's.
inline WindowAxes ReadWindowAxes(const Node& node, const Dims& input, const Dims& output) {
  WindowAxes axes;
  const size_t rank = input.size() - 2;
  for (size_t i = 0; i < rank; ++i) {
    axes[3 - rank + i] = {input[i + 2],
                          output[i + 2],
                          node.Ints("kernel_shape")[i],
                          node.Ints("strides")[i],
                          node.Ints("dilations")[i],
                          node.Ints("pads_begin")[i]};
  }
  return axes;
}

}  // namespace greenroom::cpu
