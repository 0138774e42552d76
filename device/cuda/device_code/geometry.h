// How threads find their elements. Like every header of parameters here, it holds plain structs
// that the host fills and a kernel receives by value. Positions and strides count elements.
#pragma once

#include <cstdint>

namespace greenroom::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;  // The most; small work gets fewer.
inline constexpr int kVectorBytes = 16;    // The widest access that one thread can make.
inline constexpr int kAllAxes = 32;        // The highest rank of a tensor.

// A positive number, with what it takes to divide 31-bit numbers by it in one multiplication.
struct Divisor {
  std::int64_t value;
  std::uint32_t multiplier;
  std::uint32_t shift;
};

// Rows cut into groups of `lanes` neighbouring elements, one group for a thread. The last group of
// a row may be short.
struct Groups {
  std::int64_t count;
  Divisor per_row;
  std::int64_t row_length;
  int lanes;
};

// The axes that number the rows, outermost first. There may be none.
template <int kAxes>
struct Shape {
  int rank;
  Divisor sizes[kAxes];
};

template <int kAxes>
struct Strides {
  std::int64_t rows[kAxes];  // One for each axis of the Shape.
  std::int64_t column;
};

// A dense [outer, length, inner] tensor as lines along its middle axis, each cut into `parts`, and
// numbered as [outer, parts, inner]. A team of `members` threads works on a line. The teams of
// `width` neighbouring lines are interleaved, so that a warp reads neighbouring elements.
struct Teams {
  std::int64_t lines;
  std::int64_t length;
  std::int64_t part_length;
  Divisor parts;
  Divisor inner;
  // Powers of two whose product divides the size of a block. `width` is at most a warp.
  int width;
  int members;
};

}  // namespace greenroom::cuda
