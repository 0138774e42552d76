#include "device/cpu/conv/unfolder.h"

#include <array>
#include <cstring>
#include <span>

namespace greenroom::cpu {
namespace {

constexpr size_t kMostShortRuns = 32;

// A picture's runs are so short that a call for each would take most of the time. Each is copied as
// kSize bytes, and the next overwrites the excess.
template <size_t kSize>
void CopyShortRuns(std::span<const std::uint8_t* const> lines, std::int64_t from, std::int64_t step,
                   std::int64_t run, std::int64_t rows, std::uint8_t* to, std::int64_t stride) {
  for (; rows > 0; --rows, from += step, to += stride) {
    std::uint8_t* part = to;
    for (const std::uint8_t* const line : lines) {
      std::memcpy(part, line + from, kSize);
      part += run;
    }
  }
}

}  // namespace

void Unfolder::Unfold(const void* images, std::uint8_t zero, Range windows, void* to,
                      std::int64_t stride) const {
  const auto& [z, y, x] = axes_;
  const std::int64_t runs = planes_ * z.taps * y.taps;
  const std::int64_t copied = run_ <= 16 ? 16 : 32;
  const bool are_short = run_ <= copied && runs <= std::int64_t{kMostShortRuns} &&
                         (runs - 1) * run_ + copied <= stride;
  // The windows whose excess is still inside the line.
  const std::int64_t roomy = x.WindowsInside((copied - 1) / pixel_).end;

  for (std::int64_t row = windows.begin; row < windows.end;) {
    const std::int64_t line = row / x.output;
    const std::int64_t image = line / y.output / z.output;
    const Range some{row - line * x.output, std::min(x.output, windows.end - line * x.output)};
    std::uint8_t* const first = static_cast<std::uint8_t*>(to) + (row - windows.begin) * stride;
    row += some.size();
    const std::int64_t front = z.InputAt(line / y.output % z.output, 0);
    const std::int64_t top = y.InputAt(line % y.output, 0);
    const auto for_each_line = [&](const auto& visit) {
      for (std::int64_t plane = image * planes_, i = 0; plane < (image + 1) * planes_; ++plane) {
        for (std::int64_t at_z = front; at_z < front + z.taps * z.dilation; at_z += z.dilation) {
          for (std::int64_t at_y = top; at_y < top + y.taps * y.dilation; at_y += y.dilation) {
            const bool is_inside = at_z >= 0 && at_z < z.input && at_y >= 0 && at_y < y.input;
            const std::int64_t start = ((plane * z.input + at_z) * y.input + at_y) * x.input;
            visit(i++,
                  is_inside ? static_cast<const std::uint8_t*>(images) + start * pixel_ : nullptr);
          }
        }
      }
    };

    Range quick{std::max(some.begin, whole_.begin), std::min({some.end, whole_.end, roomy})};
    std::array<const std::uint8_t*, kMostShortRuns> lines;
    bool is_quick = are_short && quick.size() > 0;
    if (is_quick)
      for_each_line([&](std::int64_t i, const std::uint8_t* from) {
        is_quick &= (lines[i] = from) != nullptr;
      });
    if (is_quick) {
      (copied == 16 ? CopyShortRuns<16>
                    : CopyShortRuns<32>)(std::span(lines).first(runs),
                                         x.InputAt(quick.begin, 0) * pixel_, x.stride * pixel_,
                                         run_, quick.size(),
                                         first + (quick.begin - some.begin) * stride, stride);
    } else {
      quick = {some.end, some.end};
    }
    for (const Range rest : {Range{some.begin, quick.begin}, Range{quick.end, some.end}}) {
      if (rest.size() == 0) continue;
      for_each_line([&](std::int64_t i, const std::uint8_t* from) {
        UnfoldLine(from, zero, rest, first + (rest.begin - some.begin) * stride + i * run_, stride);
      });
    }
  }
}

void Unfolder::UnfoldLine(const std::uint8_t* line, std::uint8_t zero, Range windows,
                          std::uint8_t* to, std::int64_t stride) const {
  const WindowAxis& x = axes_[2];
  for (std::int64_t at = windows.begin; at < windows.end; ++at, to += stride) {
    if (line != nullptr && at >= whole_.begin && at < whole_.end) {
      std::memcpy(to, line + x.InputAt(at, 0) * pixel_, run_);
      continue;
    }
    const Range taps = line != nullptr ? x.TapsInside(at) : Range{0, 0};
    if (taps.size() < x.taps) std::memset(to, zero, run_);
    const std::int64_t together = x.dilation == 1 ? taps.size() : 1;
    for (std::int64_t tap = taps.begin; tap < taps.end; tap += together)
      std::memcpy(to + tap * pixel_, line + x.InputAt(at, tap) * pixel_, together * pixel_);
  }
}

}  // namespace greenroom::cpu
