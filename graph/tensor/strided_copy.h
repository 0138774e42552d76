#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "graph/tensor/layout.h"

namespace greenroom {

// Drops the axes of one element from `layouts`, which share their dims, and merges neighbouring
// axes that nest evenly in all of them. At least one axis remains.
void MergeAxes(std::span<Layout> layouts);

// A prepared copy of host memory between two layouts of one shape. It is cut into pieces that
// threads can copy side by side. Immutable.
class StridedCopy {
 public:
  StridedCopy(const Layout& from, const Layout& to, size_t element_size);

  std::int64_t pieces() const { return pieces_; }

  // Copies the pieces from `begin` up to `end`. The layouts' offsets apply to the two pointers.
  void Run(const void* from, void* to, std::int64_t begin, std::int64_t end) const;
  void Run(const void* from, void* to) const { Run(from, to, 0, pieces_); }

 private:
  struct Axis {
    std::int64_t count = 1;
    std::int64_t from_stride = 0;
    std::int64_t to_stride = 0;
    std::int64_t per_piece = 1;
    std::int64_t pieces() const { return (count + per_piece - 1) / per_piece; }
  };

  template <class T>
  void RunTyped(const T* from, T* to, std::int64_t begin, std::int64_t end) const;

  // A piece is a tile of `rows_` and `columns_`; the other axes are in the outer layouts.
  Layout outer_from_;
  Layout outer_to_;
  Axis rows_;
  Axis columns_;
  size_t element_size_;
  std::int64_t pieces_ = 0;
};

}  // namespace greenroom
