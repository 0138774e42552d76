// The inner loops of matmuls with weights that are quantised in blocks.
#pragma once

#include <cstdint>

namespace greenroom::cpu {

// A strip of columns. Each array has a row of the whole strip for each word of the depth, or for
// each block. A word has the codes of a file, as they are there.
struct BlockStrip {
  static constexpr std::int64_t kColumns = 32;

  const std::int32_t* codes;
  const float* scales;
  const std::uint8_t* zeros;  // Null for the middle code.
  std::int64_t block;
  std::int64_t bits;
  const std::uint16_t* short_scales;  // If set, the scales are these, in bfloat16.
};

// A stretch of a row of a, rounded to int8.
struct Chunk {
  static constexpr std::int64_t kLength = 32;

  std::int8_t codes[kLength];  // For 4-bit weights, the even ones of each eight come first.
  float scale;
  std::int16_t negated_sums[2];  // Of the first halves of its words, and of the second halves.
};

// Vectorised for this processor.
struct BlockLoops {
  static BlockLoops Get();

  // The last chunk is padded with zeros.
  void (*quantize)(const float* row, std::int64_t depth, std::int64_t bits, Chunk* to);
  // Each row of a has `chunks`, and a block is whole chunks. It writes `columns` of the strip.
  void (*multiply)(const Chunk* a, std::int64_t rows, std::int64_t chunks, const BlockStrip& b,
                   std::int64_t columns, float* c, std::int64_t c_stride);
  // Writes `depth` rows from `first` on, which is a multiple of 8, as panels of `width` columns.
  void (*dequantize)(const BlockStrip& b, std::int64_t first, std::int64_t depth,
                     std::int64_t width, float* panels);
};

}  // namespace greenroom::cpu
