#pragma once

#include <cstdint>

#include "device/cpu/conv/window_axes.h"

namespace greenroom::cpu {

// Copies `windows` of channels-last images to rows that are `stride` apart, with `zero` in the
// padding.
void UnfoldBytes(const WindowAxes& axes, const std::uint8_t* images, std::int64_t channels,
                 std::uint8_t zero, WindowAxis::Range windows, std::uint8_t* to,
                 std::int64_t stride);

}  // namespace greenroom::cpu
