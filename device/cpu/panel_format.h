#pragma once

#include <cstdint>
#include <string>

#include "device/cpu/panel_loops.h"
#include "device/cpu/product_blocks.h"

namespace greenroom::cpu {

// How float32 matrices of one depth are packed to be the right-hand side of products with any
// number of rows. The columns go in strips, a strip in blocks of the depth, and a block in panels,
// so that a product reads the whole matrix in the order of memory. Immutable.
class PanelFormat {
 public:
  static constexpr std::int64_t kStrip = 64;

  explicit PanelFormat(std::int64_t depth);

  std::int64_t depth() const { return depth_.total; }
  // In elements. The strip that begins with `column` is at SizeOf(column).
  std::int64_t SizeOf(std::int64_t columns) const { return Padded(columns) * depth_.total; }
  // How many columns, in whole strips, stay in the second-level cache beside the next ones.
  std::int64_t cached_columns() const;
  // Tells this processor's panels from others'.
  std::string Name() const;

  // Writes `rows` rows, from `first` on, of a matrix that has `columns`. `from` begins with them.
  void Fill(MatrixView<float> from, std::int64_t first, std::int64_t rows, std::int64_t columns,
            float* packed) const;

  // As PanelLoops::multiply, for a `b` that begins with a strip, and that ends with one or where
  // the matrix does. A result's bits depend on neither the rows nor the columns beside it.
  void Multiply(const PanelProduct& product) const;

 private:
  std::int64_t Padded(std::int64_t columns) const {
    return (columns + panels_.lanes - 1) & -panels_.lanes;
  }

  PanelLoops panels_ = PanelLoops::Get();
  ProductLoops<float> copies_ = ProductLoops<float>::Get();
  Cut depth_;
};

}  // namespace greenroom::cpu
