// Matmuls by Winograd's inner product, which trades a third of the multiplications for additions:
//
//   x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1 = (x0 - w1) (w0 - x1) + x0 x1 + w0 w1
//
// The last terms are summed once for each row and once for each column. Of every six terms, two
// pairs go this way and two are multiplied as usual, which keeps a processor's adders as busy as
// its multipliers. The pairs take the two forms in turn, so that a common offset cancels.
//
// The sums are about as accurate as direct ones if x and w are of one size and spread over all the
// terms. So each row is scaled by a power of two, and any row or strip of columns that is sparse,
// dominated by outliers, or not finite is multiplied directly.
#pragma once

#include <bit>
#include <cstdint>
#include <numbers>
#include <span>

#include "device/cpu/gemm/panel_loops.h"

namespace greenroom::cpu {

// The pattern of pairs repeats with whole vectors after so many terms.
inline constexpr std::int64_t kPairedPeriod = 48;

// For a positive, normal number.
inline float NearestPowerOfTwo(float x) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x * std::numbers::sqrt2_v<float>) &
                              0x7f800000U);
}

struct ScaledRow {
  std::int32_t index;  // In a, c and the addend.
  float cross_terms;   // The sum of its x0 x1, as scaled.
  float unscale;       // Undoes the scaling.
};

// A PanelGemm of one panel, for some of its rows.
struct PairedGemm {
  PanelGemm product;  // Its own count of rows is not used.
  std::span<const ScaledRow> rows;
  bool pairs;                // Otherwise all is multiplied directly.
  const float* cross_terms;  // Of the columns. Null unless they and the rows' are to be taken off.
};

struct PairedLoops {
  // Its members are null unless this processor has adders beside its multipliers.
  static PairedLoops Get();

  std::int64_t tile_rows;
  // For a dense matrix of `width` columns, in whole vectors, writes each one's cross terms and its
  // root mean square. The latter is 0 for a column that cannot be paired.
  void (*measure_columns)(const float* matrix, std::int64_t depth, std::int64_t width,
                          float* cross_terms, float* sizes);
  // Copies a row, perhaps in place. If it can be paired, it is scaled to a root mean square near
  // `size`, and the result is true. `next_row` is only prefetched.
  bool (*scale_row)(const float* from, const float* next_row, std::int64_t depth, float size,
                    float* to, ScaledRow& row);
  void (*multiply)(const PairedGemm& product);
};

}  // namespace greenroom::cpu
