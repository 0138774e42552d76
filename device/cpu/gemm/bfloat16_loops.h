// The inner loops of matmuls whose operands are rounded to bfloat16, and whose sums are float32.
#pragma once

#include <cstdint>

#include "device/cpu/gemm/panel_loops.h"

namespace greenroom::cpu {

// Vectorised for this processor. Rounding is to nearest, ties to even.
struct Bfloat16Loops {
  static Bfloat16Loops Get();

  // Each word of its panels holds two neighbours along the depth, and a matmul's depth counts
  // those pairs.
  PanelLoops panels;
  // Makes a row of a panel from two rows of a matrix.
  void (*pair_rows)(const float* first, const float* second, std::int64_t count, float* to);
  // The same from rows that are bfloat16 already.
  void (*interleave)(const std::uint16_t* first, const std::uint16_t* second, std::int64_t count,
                     float* to);
  // Makes a row of a from `count` numbers, and pads it to whole pairs.
  void (*round_left)(const float* from, std::int64_t count, float* to);
};

}  // namespace greenroom::cpu
