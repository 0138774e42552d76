// The tiles of a PanelGemm, for any kind of panel. It is included once for each target.
//
// Step::Accumulate adds one row of a panel to a tile's sums, and reads Step::kLeftWords words of
// each row of a for it.
#if defined(GR_PANEL_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GR_PANEL_TILES_INL_H
#undef GR_PANEL_TILES_INL_H
#else
#define GR_PANEL_TILES_INL_H
#endif

#include <algorithm>

#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/gemm/panel_loops.h"
#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE::tiles {

using V = Vector<float>;
inline constexpr std::int64_t kLanes = kLanesOf<float>;
// The sums of a whole tile take three quarters of the registers.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 2;
inline constexpr std::int64_t kWidth = kTileVectors * kLanes;
inline constexpr std::int64_t kLine = 64;
// How many upcoming lines a tile asks for in two steps of the depth: half as many as it reads.
inline constexpr int kFetches = std::max<int>(1, kWidth * sizeof(float) / kLine);
// A matmul of one tile's rows is bound by memory, and looks this many elements ahead in its own b.
// With panels of a single cache line, the processor does better by itself.
inline constexpr std::int64_t kLookAhead = kFetches > 1 ? 512 : 0;

struct Fetcher {
  const char* next;
  std::int64_t step;
};

// For a matmul that is `down` tiles tall.
inline Fetcher FetcherFor(const PanelGemm& p, std::int64_t down,
                          std::int64_t fetches_in_two_steps) {
  if (down == 1 && kLookAhead > 0) {
    return {reinterpret_cast<const char*>(p.b + kLookAhead),
            2 * kWidth * std::int64_t{sizeof(float)} / fetches_in_two_steps};
  }
  if (down == 1 || p.upcoming.empty()) return {reinterpret_cast<const char*>(p.b), 0};
  const std::int64_t across = (p.columns + kWidth - 1) / kWidth;
  const std::int64_t fetches = down * across * (p.depth / 2) * fetches_in_two_steps;
  const auto bytes = static_cast<std::int64_t>(p.upcoming.size_bytes());
  return {reinterpret_cast<const char*>(p.upcoming.data()),
          std::min(kLine, bytes / (fetches + 1) + 1)};
}

// For sums that lie in memory, in rows of kWidth. The last vector need not be whole.
inline HWY_NOINLINE void FinishSpilled(const PanelGemm& p, const float* sums, std::int64_t row,
                                       std::int64_t rows, std::int64_t column) {
  const Tag<float> tag;
  const std::int64_t width = std::min(kWidth, p.columns - column);
  for (std::int64_t at = row * p.c_stride + column; rows-- > 0; at += p.c_stride, sums += kWidth) {
    for (std::int64_t i = 0; i < width; i += kLanes) {
      const auto count = static_cast<size_t>(width - i);
      V result = hn::Load(tag, sums + i);
      if (p.bias != nullptr) result += hn::LoadN(tag, p.bias + column + i, count);
      if (p.addend != nullptr) result += hn::LoadN(tag, p.addend + at + i, count);
      if (p.clamp != nullptr) result = Clamped(result, p.clamp->low, p.clamp->high);
      hn::StoreN(result, tag, p.c + at + i, count);
    }
  }
}

// Repeats a statement for each row r and vector v of a tile, spelt out so that the sums can stay in
// registers.
#define GR_FOR_EACH_SUM                         \
  HWY_UNROLL(6)                                 \
  for (int r = 0; r < kRows; ++r) HWY_UNROLL(4) \
  for (int v = 0; v < kVectors; ++v)

template <class Step, int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const PanelGemm& p, std::int64_t row, std::int64_t column,
                               Fetcher& fetcher) {
  const Tag<float> tag;
  const std::int64_t c_stride = p.c_stride;
  float* const c = p.c + row * c_stride + column;
  const float* const addend = p.addend != nullptr ? p.addend + row * c_stride + column : nullptr;
  V sums[kRows][kVectors];
  GR_FOR_EACH_SUM sums[r][v] = hn::Zero(tag);
  // A shallow tile is over before its own lines could come, so it asks for those of the one below.
  for (int r = 0; r < kRows; ++r) {
    Prefetch((addend != nullptr ? addend : c) + (p.depth >= 64 ? r : r + kRows) * c_stride,
             kVectors * kLanes);
  }

  const std::int64_t a_stride = p.a_stride;
  const float* a = p.a + row * a_stride;
  const float* b = p.b + column * p.depth;
  auto [next, fetch_step] = fetcher;
  for (const float* const end = a + p.depth / 2 * 2 * Step::kLeftWords; a != end;
       a += 2 * Step::kLeftWords, b += 2 * kVectors * kLanes) {
    HWY_UNROLL(4)
    for (int i = 0; i < kFetches; ++i, next += fetch_step) __builtin_prefetch(next, 0, 2);
    Step::Accumulate(a, a_stride, b, sums);
    Step::Accumulate(a + Step::kLeftWords, a_stride, b + kVectors * kLanes, sums);
  }
  if (p.depth % 2 != 0) Step::Accumulate(a, a_stride, b, sums);
  fetcher.next = next;

  if (p.columns - column < kVectors * kLanes) {
    HWY_ALIGN float spilled[kRows * kWidth];
    GR_FOR_EACH_SUM hn::Store(sums[r][v], tag, spilled + r * kWidth + v * kLanes);
    return FinishSpilled(p, spilled, row, kRows, column);
  }
  if (p.bias != nullptr) {
    GR_FOR_EACH_SUM sums[r][v] += hn::LoadU(tag, p.bias + column + v * kLanes);
  }
  if (addend != nullptr) {
    GR_FOR_EACH_SUM sums[r][v] += hn::LoadU(tag, addend + r * c_stride + v * kLanes);
  }
  if (p.clamp != nullptr) {
    GR_FOR_EACH_SUM sums[r][v] = Clamped(sums[r][v], p.clamp->low, p.clamp->high);
  }
  GR_FOR_EACH_SUM hn::StoreU(sums[r][v], tag, c + r * c_stride + v * kLanes);
}

// These rows of a stay in the first-level cache while b passes by.
template <class Step, int kRows>
void MultiplyRows(const PanelGemm& p, std::int64_t row, Fetcher& fetcher) {
  std::int64_t column = 0;
  for (; p.columns - column > kWidth - kLanes; column += kWidth) {
    MultiplyTile<Step, kRows, kTileVectors>(p, row, column, fetcher);
  }
  const std::int64_t left = p.columns - column;
  if constexpr (kTileVectors > 2) {
    if (left > 2 * kLanes) return MultiplyTile<Step, kRows, 3>(p, row, column, fetcher);
    if (left > kLanes) return MultiplyTile<Step, kRows, 2>(p, row, column, fetcher);
  }
  if (left > 0) MultiplyTile<Step, kRows, 1>(p, row, column, fetcher);
}

template <class Step>
void Multiply(const PanelGemm& p) {
  static constexpr void (*kByRows[])(const PanelGemm&, std::int64_t, Fetcher&) = {
      MultiplyRows<Step, 1>, MultiplyRows<Step, 2>, MultiplyRows<Step, 3>,
      MultiplyRows<Step, 4>, MultiplyRows<Step, 5>, MultiplyRows<Step, 6>};
  const std::int64_t down = (p.rows + kTileRows - 1) / kTileRows;
  Fetcher fetcher = FetcherFor(p, down, kFetches);
  // The tiles are equally tall, give or take a row, since a low one would wait for its own sums.
  const std::int64_t lower = p.rows / down;
  for (std::int64_t tile = 0, row = 0; tile < down; ++tile) {
    const std::int64_t rows = tile < p.rows % down ? lower + 1 : lower;
    kByRows[rows - 1](p, row, fetcher);
    row += rows;
  }
}

}  // namespace greenroom::cpu::HWY_NAMESPACE::tiles
HWY_AFTER_NAMESPACE();

#endif
