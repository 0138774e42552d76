#include "graph/tensor/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "graph/tensor/transpose_square.h"

namespace greenroom {
namespace {

using Word = std::array<std::byte, 4>;
constexpr std::int64_t kSide = 4;

// From contiguous columns to contiguous rows. The last squares overlap the ones before them.
void TransposeTile(const Word* from, std::int64_t from_stride, Word* to, std::int64_t to_stride,
                   std::int64_t height, std::int64_t width) {
  for (std::int64_t down = 0; down < height; down += kSide) {
    const std::int64_t row = std::min(down, height - kSide);
    for (std::int64_t across = 0; across < width; across += kSide) {
      const std::int64_t column = std::min(across, width - kSide);
      TransposeSquare(from + column * from_stride + row, from_stride, to + row * to_stride + column,
                      to_stride);
    }
  }
}

}  // namespace

void MergeAxes(std::span<Layout> layouts) {
  const Dims dims = layouts[0].dims;
  size_t kept = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(layouts, [&](const Layout& layout) {
                          return layout.strides[kept - 1] == layout.strides[axis] * dims[axis];
                        });
    if (!merges) ++kept;
    for (Layout& layout : layouts) {
      layout.dims[kept - 1] = merges ? layout.dims[kept - 1] * dims[axis] : dims[axis];
      layout.strides[kept - 1] = layout.strides[axis];
    }
  }
  for (Layout& layout : layouts) {
    layout.dims.resize(kept);
    layout.strides.resize(kept);
    if (kept == 0) layout.dims = layout.strides = {1};
  }
}

StridedCopy::StridedCopy(const Layout& from, const Layout& to, size_t element_size)
    : element_size_(element_size) {
  if (ElementCount(to.dims) == 0) return;
  const Dims order = to.MemoryOrder();
  std::array layouts = {from.Transposed(order), to.Transposed(order)};
  MergeAxes(layouts);
  const auto take = [&](size_t axis) {
    const Axis taken{layouts[0].dims[axis], layouts[0].strides[axis], layouts[1].strides[axis]};
    for (Layout& layout : layouts) {
      layout.dims.erase(layout.dims.begin() + static_cast<std::ptrdiff_t>(axis));
      layout.strides.erase(layout.strides.begin() + static_cast<std::ptrdiff_t>(axis));
    }
    return taken;
  };
  columns_ = take(layouts[0].rank() - 1);

  // A transposition goes in tiles that are contiguous on both sides and fit in the first cache.
  const Dims& strides = layouts[0].strides;
  const auto contiguous = static_cast<size_t>(std::ranges::find(strides, 1) - strides.begin());
  const bool transposes = std::abs(columns_.from_stride) > 1 && contiguous < strides.size();
  if (!strides.empty()) rows_ = take(transposes ? contiguous : strides.size() - 1);
  constexpr std::int64_t kPieceElements = 4096;
  columns_.per_piece = std::min(columns_.count, transposes ? 16 : kPieceElements);
  rows_.per_piece = kPieceElements / columns_.per_piece;

  outer_from_ = std::move(layouts[0]);
  outer_to_ = std::move(layouts[1]);
  pieces_ = ElementCount(outer_to_.dims) * rows_.pieces() * columns_.pieces();
}

template <class T>
void StridedCopy::RunTyped(const T* from, T* to, std::int64_t begin, std::int64_t end) const {
  const Axis rows = rows_;
  const Axis columns = columns_;
  for (std::int64_t piece = begin; piece < end; ++piece) {
    const std::int64_t column = piece % columns.pieces() * columns.per_piece;
    const std::int64_t row = piece / columns.pieces() % rows.pieces() * rows.per_piece;
    const std::int64_t outer = piece / columns.pieces() / rows.pieces();
    const T* const source = from + (outer_from_.PositionOf(outer) + row * rows.from_stride +
                                    column * columns.from_stride);
    T* const target =
        to + (outer_to_.PositionOf(outer) + row * rows.to_stride + column * columns.to_stride);
    const std::int64_t width = std::min(columns.per_piece, columns.count - column);
    const std::int64_t height = std::min(rows.per_piece, rows.count - row);
    if constexpr (std::is_same_v<T, Word>) {
      if (rows.from_stride == 1 && columns.to_stride == 1 && columns.from_stride != 1 &&
          std::min(width, height) >= kSide) {
        TransposeTile(source, columns.from_stride, target, rows.to_stride, height, width);
        continue;
      }
    }
    for (std::int64_t r = 0; r < height; ++r) {
      const T* const in = source + r * rows.from_stride;
      T* const out = target + r * rows.to_stride;
      if (columns.from_stride == 1 && columns.to_stride == 1) {
        std::memcpy(out, in, width * sizeof(T));
        continue;
      }
      for (std::int64_t c = 0; c < width; ++c) {
        out[c * columns.to_stride] = in[c * columns.from_stride];
      }
    }
  }
}

void StridedCopy::Run(const void* from, void* to, std::int64_t begin, std::int64_t end) const {
  // Byte arrays may alias anything and need no alignment.
  const auto run = [&]<size_t kSize>() {
    using T = std::array<std::byte, kSize>;
    RunTyped(static_cast<const T*>(from), static_cast<T*>(to), begin, end);
  };
  if (element_size_ == 1) run.operator()<1>();
  if (element_size_ == 2) run.operator()<2>();
  if (element_size_ == 4) run.operator()<4>();
  if (element_size_ == 8) run.operator()<8>();
}

}  // namespace greenroom
