#include "device/cpu/quantized/unfold_bytes.h"

#include <cstring>

namespace greenroom::cpu {
namespace {

using Range = WindowAxis::Range;

// A picture's rows are so short that a call for each would take most of the time.
void CopyRows(const std::uint8_t* from, std::int64_t step, std::int64_t rows, std::int64_t length,
              std::uint8_t* to, std::int64_t stride) {
  const auto by_ends = [&]<size_t kSize>() {
    for (std::int64_t row = 0; row < rows; ++row, from += step, to += stride) {
      std::memcpy(to, from, kSize);
      std::memcpy(to + length - kSize, from + length - kSize, kSize);
    }
  };
  if (length >= 8 && length <= 16) return by_ends.operator()<8>();
  if (length > 16 && length <= 32) return by_ends.operator()<16>();
  for (std::int64_t row = 0; row < rows; ++row)
    std::memcpy(to + row * stride, from + row * step, length);
}

// `line` is null in the padding. `to` is in the row of the first of `windows`.
void UnfoldLine(const WindowAxis& x, Range whole, const std::uint8_t* line, std::int64_t channels,
                std::uint8_t zero, Range windows, std::uint8_t* to, std::int64_t stride) {
  const std::int64_t length = x.taps * channels;
  for (std::int64_t at = windows.begin, count = 1; at < windows.end;
       at += count, to += count * stride) {
    if (line != nullptr && at >= whole.begin && at < whole.end) {
      count = std::min(whole.end, windows.end) - at;
      CopyRows(line + x.InputAt(at, 0) * channels, x.stride * channels, count, length, to, stride);
      continue;
    }
    count = 1;
    const Range taps = line != nullptr ? x.TapsInside(at) : Range{0, 0};
    if (taps.size() < x.taps) std::memset(to, zero, length);
    if (taps.size() <= 0) continue;
    CopyRows(line + x.InputAt(at, taps.begin) * channels, x.dilation * channels, taps.size(),
             channels, to + taps.begin * channels, channels);
  }
}

}  // namespace

void UnfoldBytes(const WindowAxes& axes, const std::uint8_t* images, std::int64_t channels,
                 std::uint8_t zero, Range windows, std::uint8_t* to, std::int64_t stride) {
  const auto& [z, y, x] = axes;
  const Range whole = x.dilation == 1 ? x.WholeWindows() : Range{0, 0};
  for (std::int64_t row = windows.begin; row < windows.end;) {
    const std::int64_t line = row / x.output;
    const std::int64_t plane = line / y.output;
    const std::int64_t image = plane / z.output;
    const Range some{row - line * x.output, std::min(x.output, windows.end - line * x.output)};
    std::uint8_t* part = to + (row - windows.begin) * stride;
    for (std::int64_t tap_z = 0; tap_z < z.taps; ++tap_z) {
      const std::int64_t at_z = z.InputAt(plane - image * z.output, tap_z);
      for (std::int64_t tap_y = 0; tap_y < y.taps; ++tap_y, part += x.taps * channels) {
        const std::int64_t at_y = y.InputAt(line - plane * y.output, tap_y);
        const bool is_inside = at_z >= 0 && at_z < z.input && at_y >= 0 && at_y < y.input;
        const std::int64_t start = ((image * z.input + at_z) * y.input + at_y) * x.input;
        UnfoldLine(x, whole, is_inside ? images + start * channels : nullptr, channels, zero, some,
                   part, stride);
      }
    }
    row += some.size();
  }
}

}  // namespace greenroom::cpu
