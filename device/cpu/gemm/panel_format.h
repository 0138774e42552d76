#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "device/cpu/gemm/bfloat16_loops.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/gemm/panel_loops.h"

namespace greenroom::cpu {

// How float32 matrices of one depth are packed to be the right-hand side of matmuls with any
// number of rows. The columns go in strips, a strip in blocks of the depth, and a block in panels,
// so that a matmul reads the whole matrix in the order of memory. Immutable.
class PanelFormat {
 public:
  static constexpr std::int64_t kStrip = 64;

  // With `bfloat16`, each word of a panel holds two rounded neighbours along the depth.
  explicit PanelFormat(std::int64_t depth, bool bfloat16 = false);

  std::int64_t depth() const { return terms_; }
  // In words. The strip that begins with `column` is at SizeOf(column).
  std::int64_t SizeOf(std::int64_t columns) const { return Padded(columns) * depth_.total; }
  // How many columns, in whole strips, stay in the second-level cache beside the next ones.
  std::int64_t cached_columns() const;
  std::int64_t tile_rows() const { return panels_.tile_rows; }
  // Tells this processor's panels from others'.
  std::string Name() const;

  // Writes `rows` rows, from `first` on, of a matrix that has `columns`. `from` begins with them.
  // For bfloat16 they must be all its rows.
  void Fill(MatrixView<float> from, std::int64_t first, std::int64_t rows, std::int64_t columns,
            float* packed) const;

  // Where an element lies in a matrix that has `columns`. Not for bfloat16.
  std::int64_t PositionOf(std::int64_t columns, std::int64_t row, std::int64_t column) const;
  // Reads one column back, from a matrix that has `columns`. Not for bfloat16.
  void ReadColumn(const float* packed, std::int64_t columns, std::int64_t column, float* to) const;

  // For bfloat16, each row of a has to go through RoundLeft, which writes left_size() words, and
  // may do so in place.
  std::int64_t left_size() const { return depth_.total * panels_.left_words; }
  void RoundLeft(const float* row, float* to) const { bfloat16_->round_left(row, terms_, to); }

  // As PanelLoops::multiply, for a `b` that begins with a strip, and that ends with one or where
  // the matrix does. A result's bits depend on neither the rows nor the columns beside it.
  void Multiply(const PanelGemm& product) const;

 private:
  std::int64_t Padded(std::int64_t columns) const {
    return (columns + panels_.lanes - 1) & -panels_.lanes;
  }

  struct Panel {
    std::int64_t start;
    std::int64_t used;   // Of its columns.
    std::int64_t width;  // With the padding.
  };
  // The one that begins with `column`, in a block of the depth, of a matrix that has `columns`.
  Panel PanelAt(std::int64_t columns, std::int64_t column, std::int64_t block) const;

  void FillWords(MatrixView<float> from, std::int64_t first, std::int64_t rows,
                 std::int64_t columns, float* packed) const;

  std::optional<Bfloat16Loops> bfloat16_;
  PanelLoops panels_ = bfloat16_ ? bfloat16_->panels : PanelLoops::Get();
  GemmLoops<float> copies_ = GemmLoops<float>::Get();
  std::int64_t terms_;
  Cut depth_;  // In rows of a panel.
};

}  // namespace greenroom::cpu
