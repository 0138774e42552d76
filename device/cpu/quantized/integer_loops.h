// The inner loops of matmuls and convolutions of 8-bit integers.
#pragma once

#include <cstdint>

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

// The windows of neighbouring pixels in a strip of channels.
struct DepthwiseRun {
  std::int64_t taps;
  const std::uint8_t* const* inputs;  // For each tap: the first pixel's first channel,
  const std::int64_t* steps;          // and how far on the next pixel's is.
  const std::int32_t* weights;        // A strip for each tap, in the low halves of words.
  std::int64_t channels;
  std::int64_t pixels;
  bool is_signed;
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
  void (*depthwise)(const DepthwiseRun& run, std::int32_t* sums);
  // `row_sums` is null unless the weights have zero points. The rows of `out` are `stride` apart.
  void (*finish)(const Requantization& how, const std::int32_t* sums, const std::int32_t* row_sums,
                 std::int64_t rows, std::int64_t columns, void* out, std::int64_t stride);

  // Widens the two bounds to hold all numbers. NaN makes the first NaN.
  void (*extremes)(const float* from, std::int64_t count, float& lowest, float& highest);
  void (*quantize)(const float* from, std::int64_t count, float scale, float zero_point,
                   std::uint8_t* to);
};

}  // namespace greenroom::cpu
