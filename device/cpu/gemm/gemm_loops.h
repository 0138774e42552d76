// Matmuls of blocks that lie in the cache.
#pragma once

#include <array>
#include <cstdint>

namespace greenroom::cpu {

template <class T>
struct MatrixView {
  const T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  MatrixView From(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  MatrixView Transposed() const { return {data, column_stride, row_stride}; }
};

// A multiple of every vector's length.
inline constexpr std::int64_t kColumnPadding = 16;
constexpr std::int64_t PaddedColumns(std::int64_t columns) {
  return (columns + kColumnPadding - 1) / kColumnPadding * kColumnPadding;
}

// Asks for `count` elements to be brought near. They need not exist. GCC would drop a call
// to it, as one that has no effect.
template <class T>
[[gnu::always_inline]] inline void Prefetch(const T* first, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(first + i, 0, 2);
}

// Contiguous rows that are brought into the cache a few lines at a time, between stretches of
// arithmetic.
template <class T>
struct Fetch {
  const T* row = nullptr;
  std::int64_t rows = 0;
  std::int64_t length = 0;
  std::int64_t stride = 0;
  std::int64_t at_once = 1;
  std::int64_t at = 0;

  [[gnu::always_inline]] void NextLines() {
    for (std::int64_t i = 0; i < at_once && rows > 0; ++i) {
      __builtin_prefetch(row + at, 0, 2);
      at += 64 / sizeof(T);
      if (at < length) continue;
      at = 0;
      row += stride;
      --rows;
    }
  }
};

// c = start + a b. The rows of c and start are contiguous, and those of b within a panel.
template <class T>
struct BlockGemm {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  MatrixView<T> a;
  const T* b;  // Each row is read up to PaddedColumns(columns).
  std::int64_t b_stride;
  T* c;
  std::int64_t c_stride;
  const T* start = nullptr;  // Null for zeros. It may be c, or a bias with a stride of 0.
  std::int64_t start_stride = 0;
  // From one panel of kColumnPadding columns of b to the next.
  std::int64_t b_panel_stride = kColumnPadding;
  bool fetches_ahead = false;  // For an a that has contiguous rows and is not in the cache.
  // Other matrices of c's shape, with contiguous rows, to bring into the cache meanwhile. The
  // processor does not foresee pieces of rows, and drops requests that come in a burst.
  std::array<MatrixView<T>, 2> upcoming = {};
  // Unless it fetches a: what the caller will copy next. The matmul advances it.
  Fetch<T>* next_copy = nullptr;
};

// For float and double, vectorised for this processor.
template <class T>
struct GemmLoops {
  static GemmLoops Get();

  std::int64_t lanes;
  void (*multiply)(const BlockGemm<T>& product);
  // Copies a matrix to contiguous rows that start `stride` apart.
  void (*copy)(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to,
               std::int64_t stride);
  // Copies a matrix to panels of kColumnPadding columns, the last padded with zeros, which start
  // `stride` apart. `multiply` then reads a large b in the order of memory.
  void (*pack_panels)(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to,
                      std::int64_t stride);
  // Adds the sum of a * b down each column to `sums`. The rows are contiguous.
  void (*add_column_dots)(MatrixView<T> a, MatrixView<T> b, std::int64_t rows, std::int64_t columns,
                          T* sums);
  // Whether a matrix has neither a NaN nor an infinity.
  bool (*all_finite)(MatrixView<T> matrix, std::int64_t rows, std::int64_t columns);

  // Like `copy`, and pads the rows with zeros as `multiply` wants its b.
  void Pack(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to,
            std::int64_t stride) const {
    copy(from, rows, columns, to, stride);
    const T zero = 0;
    if (const std::int64_t padding = PaddedColumns(columns) - columns; padding > 0) {
      copy({&zero, 0, 0}, rows, padding, to + columns, stride);
    }
  }
};

}  // namespace greenroom::cpu
