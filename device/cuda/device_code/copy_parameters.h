// Parameters of the kernels that move elements between layouts.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"

namespace greenroom::cuda {

struct CopyParameters {
  const void* from;
  void* to;
  int element_size;
  Groups groups;
  Shape<kAllAxes> rows;
  Strides<kAllAxes> from_strides;
  Strides<kAllAxes> to_strides;
};

inline constexpr int kTileEdge = kWarpThreads;

// A stack of matrices whose source is contiguous down a column, and whose target along a row.
struct TransposeParameters {
  const void* from;
  void* to;
  int element_size;
  std::int64_t tiles;
  Divisor tiles_across;
  Divisor tiles_down;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t to_row_stride;
  Shape<kAllAxes> matrices;
  Strides<kAllAxes> from_strides;
  Strides<kAllAxes> to_strides;
};

// A few bytes that travel with the launch.
struct ImmediateParameters {
  static constexpr int kMost = 256;

  std::uint8_t* output;
  int count;
  std::uint8_t bytes[kMost];
};

}  // namespace greenroom::cuda
