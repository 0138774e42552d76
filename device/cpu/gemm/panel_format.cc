#include "device/cpu/gemm/panel_format.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"

namespace greenroom::cpu {
namespace {

// In elements. Two of them fill a small second-level cache.
constexpr std::int64_t kBlockSize = 32 << 10;

// The processors that pair have a larger cache.
constexpr std::int64_t kPairedBlockDepth = 1024;
// A column may be so many times larger or smaller than the scaled rows that it is paired with.
constexpr float kSizeTolerance = 8;

}  // namespace

// Below these sizes, scaling the rows costs as much as pairing saves.
PanelFormat::Kind PanelFormat::KindFor(std::int64_t depth, std::int64_t columns) {
  const bool pays = depth >= 192 && columns >= 192;
  return pays && PairedLoops::Get().multiply != nullptr ? Kind::kPaired : Kind::kPlain;
}

PanelFormat::PanelFormat(std::int64_t depth, Kind kind)
    : kind_(kind),
      bfloat16_(kind == Kind::kBfloat16 ? std::optional(Bfloat16Loops::Get()) : std::nullopt),
      terms_(depth),
      depth_(kind == Kind::kPaired ? Cut::AtMost(depth, kPairedBlockDepth, kPairedPeriod)
                                   : Cut::AtMost(bfloat16_ ? CeilDiv(depth, 2) : depth,
                                                 kBlockSize / kStrip / panels_.left_words, 16)) {}

std::int64_t PanelFormat::cached_columns() const {
  return std::max<std::int64_t>(1, kBlockSize / kStrip / depth_.total) * kStrip;
}

std::string PanelFormat::Name() const {
  constexpr const char* kKinds[] = {"", "bfloat16 ", "paired "};
  return Format("{}panels of {}", kKinds[static_cast<size_t>(kind_)], panels_.width);
}

void PanelFormat::Fill(MatrixView<float> from, std::int64_t first, std::int64_t rows,
                       std::int64_t columns, float* packed) const {
  if (!bfloat16_) return FillWords(from, first, rows, columns, packed);
  float staged[kStrip * kStrip];
  for (std::int64_t column = 0; column < columns; column += kStrip) {
    const std::int64_t width = std::min(kStrip, columns - column);
    for (std::int64_t row = 0; row < rows; row += kStrip) {
      const std::int64_t count = std::min(kStrip, rows - row);
      copies_.copy(from.From(row, column), count, width, staged, kStrip);
      if (count % 2 != 0) std::fill_n(staged + count * kStrip, width, 0.0F);
      for (float* even = staged; even < staged + count * kStrip; even += 2 * kStrip) {
        bfloat16_->pair_rows(even, even + kStrip, width, even);
      }
      FillWords({staged, 2 * kStrip}, row / 2, CeilDiv(count, 2), width, packed + SizeOf(column));
    }
  }
}

void PanelFormat::Finish(std::int64_t columns, float* packed) const {
  for (std::int64_t column = 0; kind_ == Kind::kPaired && column < columns; column += kStrip) {
    const std::int64_t width = Padded(std::min(kStrip, columns - column));
    float* const header = packed + SizeOf(column);
    paired_.measure_columns(header + header_ * width, terms_, width, header, header + width);
  }
}

// The first strip speaks for all, so that strips can be packed apart.
float PanelFormat::WeightSize(const float* packed, std::int64_t columns) const {
  const std::int64_t width = std::min(kStrip, columns);
  const std::span sizes(packed + Padded(width), width);
  const auto suited = static_cast<float>(width - std::ranges::count(sizes, 0.0F));
  return suited > 0 ? NearestPowerOfTwo(std::reduce(sizes.begin(), sizes.end()) / suited) : 0;
}

void PanelFormat::ScaleLeft(MatrixView<float> from, std::int64_t rows, float size, float* to,
                            std::int64_t stride, ScaledRows& scaled) const {
  scaled.size = size;
  scaled.paired = 0;
  for (std::int64_t i = 0, last = rows; i < rows; ++i) {
    ScaledRow row{.index = static_cast<std::int32_t>(i)};
    const bool pairs =
        paired_.scale_row(from.From(i, 0).data, from.From(std::min(i + 1, rows - 1), 0).data,
                          terms_, size, to + i * stride, row);
    scaled.rows[pairs ? scaled.paired++ : --last] = row;
  }
}

std::int64_t PanelFormat::PositionOf(std::int64_t columns, std::int64_t row,
                                     std::int64_t column) const {
  const std::int64_t inside = column % panels_.width;
  const Panel panel = PanelAt(columns, column - inside, row / depth_.size);
  return panel.start + row % depth_.size * panel.width + inside;
}

void PanelFormat::ReadColumn(const float* packed, std::int64_t columns, std::int64_t column,
                             float* to) const {
  const std::int64_t inside = column % panels_.width;
  for (std::int64_t block = 0; block < depth_.count; ++block) {
    const Panel panel = PanelAt(columns, column - inside, block);
    const float* const from = packed + panel.start + inside;
    const std::int64_t height = depth_.SizeOf(block);
    for (std::int64_t row = 0; row < height; ++row) *to++ = from[row * panel.width];
  }
}

PanelFormat::Panel PanelFormat::PanelAt(std::int64_t columns, std::int64_t column,
                                        std::int64_t block) const {
  const std::int64_t strip = column / kStrip * kStrip;
  const std::int64_t used = std::min(panels_.width, columns - column);
  return {SizeOf(strip) +
              (header_ + block * depth_.size) * Padded(std::min(kStrip, columns - strip)) +
              (column - strip) * depth_.SizeOf(block),
          used, Padded(used)};
}

void PanelFormat::FillWords(MatrixView<float> from, std::int64_t first, std::int64_t rows,
                            std::int64_t columns, float* packed) const {
  constexpr float kZero = 0;
  for (std::int64_t row = first; row < first + rows;) {
    const std::int64_t block = row / depth_.size;
    const std::int64_t top = block * depth_.size;
    const std::int64_t height = depth_.SizeOf(block);
    // Few enough for a transposition to stay in the first-level cache.
    const std::int64_t count = std::min({top + height - row, first + rows - row, kStrip});
    for (std::int64_t column = 0; column < columns; column += panels_.width) {
      const auto [start, used, width] = PanelAt(columns, column, block);
      float* const to = packed + start + (row - top) * width;
      copies_.copy(from.From(row - first, column), count, used, to, width);
      if (used < width) copies_.copy({&kZero, 0, 0}, count, width - used, to + used, width);
    }
    row += count;
  }
}

void PanelFormat::Multiply(const PanelGemm& product, const ScaledRows* scaled) const {
  const std::int64_t group = scaled != nullptr ? kStrip : cached_columns();
  const float* const end = product.b + SizeOf(product.columns);
  PanelGemm part = product;
  for (std::int64_t column = 0; column < product.columns; column += group) {
    part.columns = std::min(group, product.columns - column);
    part.c = product.c + column;
    part.bias = product.bias != nullptr ? product.bias + column : nullptr;
    part.addend = product.addend != nullptr ? product.addend + column : nullptr;
    const float* const header = part.b;
    part.b += header_ * Padded(part.columns);
    for (std::int64_t block = 0; block < depth_.count; ++block) {
      part.a = product.a + block * depth_.size * panels_.left_words;
      part.depth = depth_.SizeOf(block);
      part.clamp = block + 1 == depth_.count ? product.clamp : nullptr;
      const float* const next = part.b + part.depth * Padded(part.columns);
      const std::span<const float> rest = next < end ? std::span(next, end) : product.upcoming;
      part.upcoming = rest.first(std::min<size_t>(rest.size(), (header_ + depth_.size) * group));
      if (scaled != nullptr) {
        MultiplyPaired(part, header, block == 0, *scaled);
      } else {
        panels_.multiply(part);
      }
      part.b = next;
      part.bias = nullptr;
      part.addend = part.c;
    }
  }
}

void PanelFormat::MultiplyPaired(const PanelGemm& part, const float* header, bool first_block,
                                 const ScaledRows& scaled) const {
  const std::span sizes(header + Padded(part.columns), part.columns);
  int misfits = 0;
  for (const float size : sizes)
    misfits += static_cast<int>(size * kSizeTolerance < scaled.size) +
               static_cast<int>(size > scaled.size * kSizeTolerance);
  const std::span rows(scaled.rows, part.rows);
  const std::int64_t paired = misfits == 0 ? scaled.paired : 0;
  if (paired > 0)
    paired_.multiply({part, rows.first(paired), true, first_block ? header : nullptr});
  if (paired < part.rows) paired_.multiply({part, rows.subspan(paired), false, nullptr});
}

}  // namespace greenroom::cpu
