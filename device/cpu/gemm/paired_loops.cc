#include "device/cpu/gemm/paired_loops.h"

#include <cmath>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/gemm/paired_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/gemm/panel_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3

using tiles::Fetcher;
using tiles::kLanes;
using tiles::V;
constexpr Tag<float> kFloats;
// The sums, two rows of the panel, and a pair's operands fill the 32 registers.
constexpr int kPairedRows = 5;

// A column may have one small weight in so many. A row's mean must be at least a sixth of its root
// mean square, which is more than the square root of that share. So by Cauchy's inequality, no row
// lies mostly where a column is small, and the direct sum's terms are not far below the paired
// ones.
constexpr float kSmallWeight = 0x1p-8F;
constexpr float kWeightsForEachSmall = 48;
constexpr float kLeastSpread = 1.0F / 6;

void MeasureColumns(const float* matrix, std::int64_t depth, std::int64_t width, float* cross_terms,
                    float* sizes) {
  for (std::int64_t column = 0; column < width; column += kLanes) {
    const auto at = [&](std::int64_t k)
                        HWY_ATTR { return hn::LoadU(kFloats, matrix + k * width + column); };
    V cross = hn::Zero(kFloats);
    V squares[3] = {cross, cross, cross};
    std::int64_t k = 0;
    for (; k + 6 <= depth; k += 6) {
      cross += hn::MulSub(at(k), at(k + 1), at(k + 3) * at(k + 4));
      HWY_UNROLL(6)
      for (int i = 0; i < 6; ++i) squares[i % 3] = hn::MulAdd(at(k + i), at(k + i), squares[i % 3]);
    }
    for (; k < depth; ++k) squares[0] = hn::MulAdd(at(k), at(k), squares[0]);
    const auto terms = static_cast<float>(depth);
    const V size = hn::Sqrt((squares[0] + squares[1] + squares[2]) / Splat(terms));
    const V least = size * Splat(kSmallWeight);
    V small = hn::Zero(kFloats);
    for (k = 0; k < depth; ++k)
      small = hn::MaskedAddOr(small, hn::Abs(at(k)) < least, small, Splat(1.0F));
    const auto suits = hn::And(small <= Splat(std::max(terms / kWeightsForEachSmall, 1.0F)),
                               hn::And(size > Splat(0x1p-20F), size < Splat(0x1p10F)));
    hn::StoreU(cross, kFloats, cross_terms + column);
    hn::StoreU(hn::IfThenElseZero(suits, size), kFloats, sizes + column);
  }
}

bool ScaleRow(const float* from, const float* next_row, std::int64_t depth, float size, float* to,
              ScaledRow& row) {
  alignas(64) static constexpr std::array<float, kPairedPeriod> kSigns = [] {
    std::array<float, kPairedPeriod> signs{};
    for (size_t k = 0; k < signs.size(); k += 3) signs[k] = k % 6 == 0 ? 1 : -1;
    return signs;
  }();
  V squares[3] = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats)};
  V magnitudes[3] = {squares[0], squares[0], squares[0]};
  V crosses[3] = {squares[0], squares[0], squares[0]};
  const auto add = [&](int i, V x, V next) HWY_ATTR {
    squares[i] = hn::MulAdd(x, x, squares[i]);
    magnitudes[i] += hn::Abs(x);
    crosses[i] = hn::MulAdd(x, next, crosses[i]);
  };
  std::int64_t k = 0;
  for (; k + kPairedPeriod < depth; k += kPairedPeriod) {
    HWY_UNROLL(3)
    for (int i = 0; i < 3; ++i)
      add(i, hn::LoadU(kFloats, from + k + i * kLanes),
          hn::LoadU(kFloats, from + k + i * kLanes + 1));
  }
  const auto up_to = [&](std::int64_t first, std::int64_t end) HWY_ATTR {
    return hn::LoadN(kFloats, from + std::min(first, end), std::max<std::int64_t>(end - first, 0));
  };
  HWY_UNROLL(3)
  for (int i = 0; i < 3; ++i, k += kLanes) add(i, up_to(k, depth), up_to(k + 1, depth / 6 * 6));

  const auto terms = static_cast<float>(depth);
  const float own = std::sqrt(hn::ReduceSum(kFloats, squares[0] + squares[1] + squares[2]) / terms);
  const float mean = hn::ReduceSum(kFloats, magnitudes[0] + magnitudes[1] + magnitudes[2]) / terms;
  const bool pairs = size > 0 && own > 0x1p-40F && own < 0x1p40F && mean >= kLeastSpread * own;
  const float scale = pairs ? NearestPowerOfTwo(size / own) : 1;
  V cross = hn::Zero(kFloats);
  HWY_UNROLL(3)
  for (int i = 0; i < 3; ++i)
    cross = hn::MulAdd(crosses[i], hn::Load(kFloats, kSigns.data() + i * kLanes), cross);
  row.cross_terms = hn::ReduceSum(kFloats, cross) * scale * scale;
  row.unscale = 1 / scale;
  ForEachVector<float>(depth, [&](auto place) HWY_ATTR {
    __builtin_prefetch(next_row + place.at);
    place.Store(place.Load(from) * Splat(scale), to);
  });
  return pairs;
}

template <int kRows, int kVectors>
HWY_NOINLINE void MultiplyPairedTile(const PairedGemm& paired, const ScaledRow* rows,
                                     Fetcher& fetcher) {
  constexpr std::int64_t kWidth = kVectors * kLanes;
  const PanelGemm& p = paired.product;
  const float* a[kRows];
  HWY_UNROLL(5)
  for (int r = 0; r < kRows; ++r) {
    a[r] = p.a + rows[r].index * p.a_stride;
    Prefetch((p.addend != nullptr ? p.addend : p.c) + rows[r].index * p.c_stride, kWidth);
  }
  V sums[kRows][kVectors];
  if (paired.cross_terms == nullptr) {
    GR_FOR_EACH_SUM sums[r][v] = hn::Zero(kFloats);
  } else {
    GR_FOR_EACH_SUM sums[r][v] =
        Splat(-rows[r].cross_terms) - hn::LoadU(kFloats, paired.cross_terms + v * kLanes);
  }

  const float* b = p.b;
  std::int64_t k = 0;
  auto [next, fetch_step] = fetcher;
  const auto fetch = [&]() HWY_ATTR {
    __builtin_prefetch(next, 0, 2);
    next += fetch_step;
  };
  const auto single = [&](int i) HWY_ATTR {
    V w[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) w[v] = hn::LoadU(kFloats, b + i * kWidth + v * kLanes);
    GR_FOR_EACH_SUM sums[r][v] = hn::MulAdd(Splat(a[r][k + i]), w[v], sums[r][v]);
    fetch();
  };
  const auto pair = [&](int i, bool adds) HWY_ATTR {
    V w0[kVectors];
    V w1[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      w0[v] = hn::LoadU(kFloats, b + i * kWidth + v * kLanes);
      w1[v] = hn::LoadU(kFloats, b + (i + 1) * kWidth + v * kLanes);
    }
    GR_FOR_EACH_SUM {
      const V x0 = Splat(a[r][k + i]);
      const V x1 = Splat(a[r][k + i + 1]);
      sums[r][v] = adds ? hn::MulAdd(x0 + w1[v], x1 + w0[v], sums[r][v])
                        : hn::MulAdd(x0 - w1[v], w0[v] - x1, sums[r][v]);
    }
    fetch();
    fetch();
  };
  for (const std::int64_t end = paired.pairs ? p.depth / 6 * 6 : 0; k != end;
       k += 6, b += 6 * kWidth) {
    pair(0, true);
    single(2);
    pair(3, false);
    single(5);
  }
  for (; k < p.depth; ++k, b += kWidth) single(0);
  fetcher.next = next;

  const auto last = hn::FirstN(kFloats, p.columns - (kVectors - 1) * kLanes);
  const auto load = [&](const float* from, int v) HWY_ATTR {
    return v + 1 < kVectors ? hn::LoadU(kFloats, from + v * kLanes)
                            : hn::MaskedLoad(last, kFloats, from + v * kLanes);
  };
  GR_FOR_EACH_SUM sums[r][v] *= Splat(rows[r].unscale);
  if (p.bias != nullptr) {
    GR_FOR_EACH_SUM sums[r][v] += load(p.bias, v);
  }
  if (p.addend != nullptr) {
    GR_FOR_EACH_SUM sums[r][v] += load(p.addend + rows[r].index * p.c_stride, v);
  }
  if (p.clamp != nullptr) {
    GR_FOR_EACH_SUM sums[r][v] = Clamped(sums[r][v], p.clamp->low, p.clamp->high);
  }
  GR_FOR_EACH_SUM {
    float* const c = p.c + rows[r].index * p.c_stride + v * kLanes;
    if (v + 1 < kVectors) {
      hn::StoreU(sums[r][v], kFloats, c);
    } else {
      hn::BlendedStore(sums[r][v], last, kFloats, c);
    }
  }
}

using PairedTile = void (*)(const PairedGemm&, const ScaledRow*, Fetcher&);
template <int kVectors>
constexpr std::array<PairedTile, kPairedRows> kTiles = {
    MultiplyPairedTile<1, kVectors>, MultiplyPairedTile<2, kVectors>,
    MultiplyPairedTile<3, kVectors>, MultiplyPairedTile<4, kVectors>,
    MultiplyPairedTile<5, kVectors>};

void MultiplyPaired(const PairedGemm& paired) {
  static constexpr std::array kByVectors = {kTiles<1>, kTiles<2>, kTiles<3>, kTiles<4>};
  const PanelGemm& p = paired.product;
  const std::int64_t count = std::ssize(paired.rows);
  const std::int64_t down = (count + kPairedRows - 1) / kPairedRows;
  Fetcher fetcher = tiles::FetcherFor(p, down, /*fetches_in_two_steps=*/2);
  const ScaledRow* rows = paired.rows.data();
  for (std::int64_t tile = 0; tile < down; ++tile) {
    const std::int64_t height = count / down + (tile < count % down ? 1 : 0);
    kByVectors[(p.columns - 1) / kLanes][height - 1](paired, rows, fetcher);
    rows += height;
  }
}

// Intel's processors add 512-bit vectors in the units that multiply them.
PairedLoops MakePairedLoops() {
  if (!__builtin_cpu_is("amd")) return {};
  return {kPairedRows, MeasureColumns, ScaleRow, MultiplyPaired};
}

#else

// A tile that fits in sixteen registers is bound by its loads. On Zen 3 it is no faster than the
// direct one, and slower while the core's other thread is busy.
PairedLoops MakePairedLoops() { return {}; }

#endif

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(PairedLoops)
#endif
