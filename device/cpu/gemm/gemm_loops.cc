#include "device/cpu/gemm/gemm_loops.h"

#include <algorithm>

#include "device/cpu/simd/vector_targets.h"
#include "graph/tensor/transpose_square.h"

#define HWY_TARGET_INCLUDE "device/cpu/gemm/gemm_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

// The sums of a tile, six rows of this many vectors, take three quarters of the registers.
constexpr int kWidestTile = HWY_TARGET <= HWY_AVX3 ? 4 : 2;

constexpr std::int64_t kStepsForALine = 32 / kWidestTile;

HWY_INLINE std::int64_t OffsetInPanels(std::int64_t column, std::int64_t panel_stride) {
  return column / kColumnPadding * panel_stride + column % kColumnPadding;
}

template <class T, int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const BlockGemm<T>& p, std::int64_t row, std::int64_t column,
                             Fetch<T>& fetch) {
  const Tag<T> tag;
  constexpr std::int64_t kLanes = kLanesOf<T>;
  T* const c = p.c + row * p.c_stride + column;
  Vector<T> sums[kRows][kVectors];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      __builtin_prefetch(c + r * p.c_stride + v * kLanes, 1);
      sums[r][v] = hn::Zero(tag);
    }
  }
  for (const MatrixView<T>& other : p.upcoming) {
    for (int r = 0; other.data != nullptr && r < kRows; ++r) {
      Prefetch(other.From(row + r, column).data, kVectors * kLanes);
    }
  }
  const auto [a, a_row, a_step] = p.a.From(row, 0);
  const T* const b = p.b + OffsetInPanels(column, p.b_panel_stride);
  const std::int64_t b_panel = p.b_panel_stride;
  const std::int64_t b_step = p.b_stride;
  const std::int64_t depth = p.depth;
  for (std::int64_t k = 0; k < depth;) {
    fetch.NextLines();
    const std::int64_t end = fetch.rows > 0 ? std::min(depth, k + kStepsForALine) : depth;
    HWY_UNROLL(2)
    for (; k < end; ++k) {
      Vector<T> right[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        right[v] = hn::LoadU(tag, b + k * b_step + OffsetInPanels(v * kLanes, b_panel));
      }
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const Vector<T> left = Splat(a[k * a_step + r * a_row]);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
  }

  const T* const start = p.start != nullptr ? p.start + row * p.start_stride + column : nullptr;
  const std::int64_t start_stride = p.start_stride;
  const std::int64_t c_stride = p.c_stride;
  if (p.columns - column >= kVectors * kLanes) {
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const Whole<Tag<T>> place{v * kLanes};
        place.Store(
            start != nullptr ? sums[r][v] + place.Load(start + r * start_stride) : sums[r][v],
            c + r * c_stride);
      }
    }
    return;
  }
  HWY_ALIGN T spilled[kRows][kVectors * kLanes];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) hn::Store(sums[r][v], tag, spilled[r] + v * kLanes);
  }
  for (int r = 0; r < kRows; ++r) {
    for (std::int64_t i = 0; i < p.columns - column; ++i) {
      c[r * c_stride + i] = spilled[r][i] + (start != nullptr ? start[r * start_stride + i] : 0);
    }
  }
}

// These rows of a stay in the first-level cache while b passes by, and the next ones are fetched.
template <class T, int kRows>
HWY_NOINLINE void MultiplyRows(const BlockGemm<T>& p, std::int64_t row) {
  constexpr std::int64_t kLanes = kLanesOf<T>;
  std::int64_t column = 0;
  Fetch<T> own;
  if (p.fetches_ahead) own = {p.a.From(row + kRows, 0).data, kRows, p.depth, p.a.row_stride};
  Fetch<T>& fetch = p.next_copy != nullptr ? *p.next_copy : own;
  for (; p.columns - column > (kWidestTile - 1) * kLanes; column += kWidestTile * kLanes) {
    MultiplyTile<T, kRows, kWidestTile>(p, row, column, fetch);
  }
  if constexpr (kWidestTile > 2) {
    if (p.columns - column > kLanes) {
      MultiplyTile<T, kRows, 2>(p, row, column, fetch);
      column += 2 * kLanes;
    }
  }
  if (column < p.columns) MultiplyTile<T, kRows, 1>(p, row, column, fetch);
}

template <class T>
void Multiply(const BlockGemm<T>& p) {
  std::int64_t row = 0;
  // Eight rows go as two fours, because fewer rows would wait for their own sums.
  for (; p.rows - row >= 6 && p.rows - row != 8; row += 6) MultiplyRows<T, 6>(p, row);
  for (; p.rows - row >= 4; row += 4) MultiplyRows<T, 4>(p, row);
  for (; row < p.rows; ++row) MultiplyRows<T, 1>(p, row);
}

// For contiguous rows, in pieces of up to `kPiece` elements. A row's last two may overlap.
template <class T, std::int64_t kPiece>
HWY_INLINE void CopyRows(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to,
                         std::int64_t stride) {
  if constexpr (kPiece > 1) {
    if (columns < kPiece) return CopyRows<T, kPiece / 2>(from, rows, columns, to, stride);
  }
  const hn::CappedTag<T, kPiece> tag;
  const std::int64_t last = columns - kPiece;
  for (const T* row = from.data; rows > 0 && last >= 0;
       --rows, row += from.row_stride, to += stride) {
    if constexpr (kPiece == kLanesOf<T>) {
      for (std::int64_t i = 0; i < last; i += kPiece)
        hn::StoreU(hn::LoadU(tag, row + i), tag, to + i);
    } else {
      hn::StoreU(hn::LoadU(tag, row), tag, to);
    }
    hn::StoreU(hn::LoadU(tag, row + last), tag, to + last);
  }
}

template <class T>
void Copy(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to, std::int64_t stride) {
  if (from.column_stride == 1) return CopyRows<T, kLanesOf<T>>(from, rows, columns, to, stride);
  // The vectors take the corner of this many rows and columns.
  std::int64_t done_rows = 0;
  std::int64_t done_columns = 0;
  if constexpr (std::is_same_v<T, float>) {
    if (from.row_stride == 1) {
      done_rows = rows / 4 * 4;
      done_columns = columns / 4 * 4;
    }
    for (std::int64_t c = 0; c < done_columns; c += 4) {
      for (std::int64_t r = 0; r < done_rows; r += 4) {
        TransposeSquare(from.From(r, c).data, from.column_stride, to + r * stride + c, stride);
      }
    }
  }
  for (std::int64_t r = done_columns == columns ? done_rows : 0; r < rows; ++r) {
    for (std::int64_t c = r < done_rows ? done_columns : 0; c < columns; ++c) {
      to[r * stride + c] = *from.From(r, c).data;
    }
  }
}

template <class T>
void PackPanels(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to,
                std::int64_t stride) {
  const std::int64_t whole = from.column_stride == 1 ? columns / kColumnPadding : 0;
  for (std::int64_t r = 0; r < rows && whole > 0; ++r) {
    for (std::int64_t panel = 0; panel < whole; ++panel) {
      HWY_UNROLL(8)
      for (Whole<Tag<T>> place{0}; place.at < kColumnPadding; place.at += kLanesOf<T>) {
        place.Store(place.Load(from.data + r * from.row_stride + panel * kColumnPadding),
                    to + panel * stride + r * kColumnPadding);
      }
    }
  }
  for (std::int64_t first = whole * kColumnPadding; first < columns; first += kColumnPadding) {
    T* const panel = to + OffsetInPanels(first, stride);
    if (columns - first < kColumnPadding) std::fill_n(panel, rows * kColumnPadding, 0);
    Copy(from.From(0, first), rows, std::min(kColumnPadding, columns - first), panel,
         kColumnPadding);
  }
}

template <class T>
void AddColumnDots(MatrixView<T> a, MatrixView<T> b, std::int64_t rows, std::int64_t columns,
                   T* sums) {
  ForEachVector<T>(columns, [&](auto place) HWY_ATTR {
    Vector<T> dot = Splat<T>(0);
    for (std::int64_t r = 0; r < rows; ++r) {
      dot = hn::MulAdd(place.Load(a.From(r, 0).data), place.Load(b.From(r, 0).data), dot);
    }
    place.Store(place.Load(sums) + dot, sums);
  });
}

template <class T>
bool AllFinite(MatrixView<T> matrix, std::int64_t rows, std::int64_t columns) {
  if (matrix.column_stride != 1 && matrix.row_stride == 1)
    return AllFinite(matrix.Transposed(), columns, rows);
  FiniteCheck<T> check;
  for (std::int64_t row = 0; row < rows; ++row) {
    if (matrix.column_stride == 1) {
      const T* const line = matrix.From(row, 0).data;
      ForEachVector<T>(columns, [&](auto place) HWY_ATTR { check.Show(place.Load(line)); });
    } else {
      for (std::int64_t i = 0; i < columns; ++i) check.Show(Splat(*matrix.From(row, i).data));
    }
  }
  return check.passed();
}

template <class T>
GemmLoops<T> MakeGemmLoops() {
  return {kLanesOf<T>, Multiply<T>, Copy<T>, PackPanels<T>, AddColumnDots<T>, AllFinite<T>};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_LOOPS(GemmLoops)
#endif
