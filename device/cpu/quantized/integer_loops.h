// The inner loops of matmuls and convolutions of 8-bit integers.
#pragma once

#include <cstdint>
#include <span>

#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/panel_loops.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cpu {

// How a strip of columns gets from its sums to its results, as in quantized_ops.h.
struct Requantization {
  static constexpr std::int64_t kStrip = 64;

  alignas(64) std::int32_t offsets[kStrip];
  alignas(64) std::int32_t weight_zeros[kStrip];
  alignas(64) float scales[kStrip];
  alignas(64) float bias[kStrip];
  float low;
  float high;
  std::int32_t zero_point;
  DType output;
};

// The windows of neighbouring pixels in a strip of channels. Two lines of a window share a word, so
// that one instruction multiplies both.
struct IntegerDepthwiseRun {
  static constexpr std::int64_t kPixels = 8;  // It computes a multiple of so many.

  struct Line {
    const std::uint8_t* first;  // The strip's first channel in the line's first pixel.
    std::int64_t step;
  };
  std::span<const Line> lines;
  const std::int32_t* weights;  // A strip for each pair of lines and each tap along them.
  std::int64_t channels;
  WindowAxis axis;  // Along the lines.
  std::int64_t first;
  std::int64_t pixels;
  std::uint8_t zero;
  std::uint8_t flip;    // An xor with it makes the bytes unsigned.
  std::int32_t* pairs;  // Room for PairWords.

  // How many pixels of the input so many windows cover.
  static std::int64_t Span(const WindowAxis& axis, std::int64_t pixels) {
    return (pixels - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
  }
  static std::int64_t PairWords(const WindowAxis& axis, std::int64_t lines, std::int64_t pixels) {
    return (lines + 1) / 2 * Span(axis, pixels + kPixels) * 16;
  }
};

// One side of an IntegerAdd.
struct Addend {
  const std::uint8_t* codes;
  std::uint8_t flip;  // An xor with it makes them unsigned, as `zero` is.
  float zero;
  float scale;
};

struct IntegerProduct {
  // Its sums are int32, with neither bias nor addend. A word of a panel has four signed bytes of
  // the depth; with two left words, in the order 0, 2, 1, 3.
  PanelLoops panels;
  // Makes a row of a from `count` bytes, each xor `flip`, and pads it to a multiple of four.
  void (*make_left)(const std::uint8_t* from, std::int64_t count, std::uint8_t flip, float* to);
};

// Vectorised for this processor. Sums lie in rows of a whole strip.
struct IntegerLoops {
  static IntegerLoops Get();

  // For weights whose pairs along the depth add up to at most 128 either way. It has one left word.
  IntegerProduct narrow;
  IntegerProduct any;  // Its panels are as wide, and its tiles as tall.
  std::int32_t (*sum_bytes)(const std::uint8_t* from, std::int64_t count, std::uint8_t flip);
  void (*depthwise)(const IntegerDepthwiseRun& run, std::int32_t* sums);
  // `row_sums` is null unless the weights have zero points. The rows of `out` are `stride` apart.
  void (*finish)(const Requantization& how, const std::int32_t* sums, const std::int32_t* row_sums,
                 std::int64_t rows, std::int64_t columns, void* out, std::int64_t stride);
  // Of `how` it takes the bounds, the zero point and the type.
  void (*add)(const Addend& a, const Addend& b, const Requantization& how, std::int64_t count,
              void* out);

  // Widens the two bounds to hold all numbers. NaN makes the first NaN.
  void (*extremes)(const float* from, std::int64_t count, float& lowest, float& highest);
  void (*quantize)(const float* from, std::int64_t count, float scale, float zero_point,
                   std::uint8_t* to);
};

}  // namespace greenroom::cpu
