#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "device/cpu/gemm/bfloat16_loops.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/gemm/paired_loops.h"
#include "device/cpu/gemm/panel_loops.h"

namespace greenroom::cpu {

// Packed weights go in strips of so many columns.
inline constexpr std::int64_t kStrip = 64;

// A block of rows of a, scaled for a paired matmul.
struct ScaledRows {
  static constexpr std::int64_t kMost = 260;  // Whole tiles.

  float size;           // As in PairedLoops::scale_row.
  std::int64_t paired;  // These come first.
  ScaledRow rows[kMost];
};

// How float32 matrices of one depth are packed to be the right-hand side of matmuls with any
// number of rows. The columns go in strips, a strip in blocks of the depth, and a block in panels,
// so that a matmul reads the whole matrix in the order of memory. Immutable.
class PanelFormat {
 public:
  enum class Kind : std::uint8_t {
    kPlain,
    kBfloat16,  // Each word of a panel holds two rounded neighbours along the depth.
    kPaired,    // Each strip begins with two rows for PairedLoops: cross terms, and sizes.
  };
  // The fastest kind for constant float32 weights.
  static Kind KindFor(std::int64_t depth, std::int64_t columns);

  explicit PanelFormat(std::int64_t depth, Kind kind = Kind::kPlain);

  Kind kind() const { return kind_; }
  std::int64_t depth() const { return terms_; }
  // In words. The strip that begins with `column` is at SizeOf(column).
  std::int64_t SizeOf(std::int64_t columns) const {
    return Padded(columns) * (header_ + depth_.total);
  }
  // How many columns, in whole strips, stay in the second-level cache beside the next ones.
  std::int64_t cached_columns() const;
  std::int64_t tile_rows() const {
    return kind_ == Kind::kPaired ? paired_.tile_rows : panels_.tile_rows;
  }
  // Tells this processor's panels from others'.
  std::string Name() const;

  // Writes `rows` rows, from `first` on, of a matrix that has `columns`. `from` begins with them.
  // For bfloat16 they must be all its rows.
  void Fill(MatrixView<float> from, std::int64_t first, std::int64_t rows, std::int64_t columns,
            float* packed) const;
  // Completes a matrix once all its rows are written.
  void Finish(std::int64_t columns, float* packed) const;

  // Where an element lies in a matrix that has `columns`. Not for bfloat16.
  std::int64_t PositionOf(std::int64_t columns, std::int64_t row, std::int64_t column) const;
  // Reads one column back, from a matrix that has `columns`. Not for bfloat16.
  void ReadColumn(const float* packed, std::int64_t columns, std::int64_t column, float* to) const;

  // For bfloat16, each row of a has to go through RoundLeft, which writes left_size() words, and
  // may do so in place.
  std::int64_t left_size() const { return depth_.total * panels_.left_words; }
  void RoundLeft(const float* row, float* to) const { bfloat16_->round_left(row, terms_, to); }

  // For paired panels, the rows of a have to be copied by ScaleLeft, perhaps in place, to the size
  // that WeightSize gives for the whole matrix.
  float WeightSize(const float* packed, std::int64_t columns) const;
  void ScaleLeft(MatrixView<float> from, std::int64_t rows, float size, float* to,
                 std::int64_t stride, ScaledRows& scaled) const;

  // As PanelLoops::multiply, for a `b` that begins with a strip, and that ends with one or where
  // the matrix does. A result's bits do not depend on the rows beside it, or on how the columns are
  // divided among calls. Paired panels need `scaled`.
  void Multiply(const PanelGemm& product, const ScaledRows* scaled = nullptr) const;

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

  // One block of the depth of the strip that begins at `header`.
  void MultiplyPaired(const PanelGemm& part, const float* header, bool first_block,
                      const ScaledRows& scaled) const;

  Kind kind_;
  std::int64_t header_ = kind_ == Kind::kPaired ? 2 : 0;  // In rows.
  PairedLoops paired_ = PairedLoops::Get();
  std::optional<Bfloat16Loops> bfloat16_;
  PanelLoops panels_ = bfloat16_ ? bfloat16_->panels : PanelLoops::Get();
  GemmLoops<float> copies_ = GemmLoops<float>::Get();
  std::int64_t terms_;
  Cut depth_;  // In rows of a panel.
};

}  // namespace greenroom::cpu
