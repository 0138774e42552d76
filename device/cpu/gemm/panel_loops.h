// The inner loops of float32 matmuls whose right-hand side is packed in panels.
#pragma once

#include <cstdint>
#include <span>

namespace greenroom::cpu {

// Bounds for a result. NaN passes through them.
struct Clamp {
  float low;
  float high;
};

// c = clamp(a b + bias + addend). The rows of a, c and addend are contiguous.
struct PanelGemm {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  const float* a;
  std::int64_t a_stride;
  // One panel after another, each a dense matrix of `depth` rows and PanelLoops::width columns. The
  // last has only as many whole vectors as it needs.
  const float* b;
  float* c;
  std::int64_t c_stride;
  // Each of these may be null.
  const float* bias = nullptr;
  const float* addend = nullptr;  // It lies as c does, and may be c.
  const Clamp* clamp = nullptr;
  // What the next matmul will read. It is fetched a little at a time, so that weights come from
  // memory while the arithmetic goes on.
  std::span<const float> upcoming;
};

// Vectorised for this processor.
struct PanelLoops {
  static PanelLoops Get();

  std::int64_t lanes;
  std::int64_t width;       // It divides 64.
  std::int64_t tile_rows;   // A matmul is fastest with a multiple of so many rows.
  std::int64_t left_words;  // How many of a row of a meet one row of a panel.
  void (*multiply)(const PanelGemm& product);
};

}  // namespace greenroom::cpu
