#include "device/cpu/gemm/amx_gemm.h"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu::amx {
namespace {

// The eight registers: two by two of sums, two of a, one above the other, and two of b, side by
// side.
constexpr int kSums = 0;
constexpr int kLeft = 4;
constexpr int kRight = 6;

// In assembly, because GCC's intrinsics do not tell it which memory they read.
template <int kRegister>
void Load(const float* from, std::int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kRegister) : "memory");
}
template <int kDown, int kAcross>
void Store(float* sums) {
  float* const to = sums + (kDown * kSumsWidth + kAcross) * kSide;
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(kSumsWidth),
               "i"(kSums + 2 * kDown + kAcross)
               : "memory");
}
template <int kDown, int kAcross>
void Zero() {
  asm volatile("tilezero %%tmm%c0" ::"i"(kSums + 2 * kDown + kAcross));
}
template <int kDown, int kAcross>
void AddDots(Elements elements) {
  if (elements == Elements::kBytes) {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums + 2 * kDown + kAcross),
                 "i"(kLeft + kDown), "i"(kRight + kAcross));
    return;
  }
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums + 2 * kDown + kAcross),
               "i"(kLeft + kDown), "i"(kRight + kAcross));
}

// Shapes the registers for up to 2 * kSide rows of a.
void Configure(std::int64_t rows) {
  struct alignas(64) {
    std::uint8_t palette = 1;
    std::array<std::uint8_t, 15> reserved{};
    std::array<std::uint16_t, 16> row_bytes{};
    std::array<std::uint8_t, 16> rows{};
  } shapes;
  const auto upper = static_cast<std::uint8_t>(std::min(rows, kSide));
  const auto lower = static_cast<std::uint8_t>(std::max<std::int64_t>(rows - kSide, 1));
  std::fill_n(shapes.row_bytes.begin(), 8, kSide * sizeof(float));
  shapes.rows = {upper, upper, lower, lower, upper, lower, kSide, kSide};
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

// Adds kSide words of the depth to the sums.
template <bool kTall, bool kWide>
void Step(Elements elements, const float* a, std::int64_t a_stride, const float* b,
          std::int64_t panel_size) {
  Load<kLeft>(a, a_stride);
  Load<kRight>(b, kSide);
  AddDots<0, 0>(elements);
  if constexpr (kWide) {
    Load<kRight + 1>(b + panel_size, kSide);
    AddDots<0, 1>(elements);
  }
  if constexpr (kTall) {
    Load<kLeft + 1>(a + kSide * a_stride, a_stride);
    AddDots<1, 0>(elements);
    if constexpr (kWide) AddDots<1, 1>(elements);
  }
}

// Reshaping the registers would clear the sums, so the end of the depth is padded with zeros.
template <bool kTall, bool kWide>
void ShortStep(const PanelGemm& p, Elements elements, const float* a, std::int64_t rows,
               const float* b) {
  const std::int64_t words = p.depth % kSide;
  alignas(64) float left[2 * kSide * kSide] = {};
  alignas(64) float right[2 * kSide * kSide] = {};
  for (std::int64_t row = 0; row < rows; ++row) {
    std::copy_n(a + row * p.a_stride, words, left + row * kSide);
  }
  for (std::int64_t panel = 0; panel < (kWide ? 2 : 1); ++panel) {
    std::copy_n(b + panel * p.depth * kSide, words * kSide, right + panel * kSide * kSide);
  }
  Step<kTall, kWide>(elements, left, kSide, right, kSide * kSide);
}

// The upcoming weights, in equal shares for the steps.
struct Fetcher {
  std::span<const float> rest;
  size_t share;

  [[gnu::always_inline]] void Next() {
    const size_t count = std::min(share, rest.size());
    Prefetch(rest.data(), static_cast<std::int64_t>(count));
    rest = rest.subspan(count);
  }
};

template <bool kTall, bool kWide>
void SumTile(const PanelGemm& p, Elements elements, const float* a, std::int64_t rows,
             const float* b, Fetcher& fetcher, float* sums) {
  Zero<0, 0>();
  if constexpr (kWide) Zero<0, 1>();
  if constexpr (kTall) Zero<1, 0>();
  if constexpr (kTall && kWide) Zero<1, 1>();
  for (std::int64_t left = p.depth / kSide; left > 0; --left, a += kSide, b += kSide * kSide) {
    Step<kTall, kWide>(elements, a, p.a_stride, b, p.depth * kSide);
    fetcher.Next();
  }
  if (p.depth % kSide != 0) ShortStep<kTall, kWide>(p, elements, a, rows, b);
  Store<0, 0>(sums);
  if constexpr (kWide) Store<0, 1>(sums);
  if constexpr (kTall) Store<1, 0>(sums);
  if constexpr (kTall && kWide) Store<1, 1>(sums);
}

}  // namespace

bool IsUsable() {
  static const bool usable = [] {
    constexpr unsigned kTilesAndTypes = (1U << 25) | (1U << 24) | (1U << 22);
    constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
    constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
    unsigned unused = 0;
    unsigned features = 0;
    return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
           (features & kTilesAndTypes) == kTilesAndTypes &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return usable;
}

void Multiply(const PanelGemm& product, Elements elements, Finish finish) {
  constexpr std::int64_t kTile = 2 * kSide;
  static constexpr decltype(&SumTile<true, true>) kByShape[2][2] = {
      {SumTile<false, false>, SumTile<false, true>}, {SumTile<true, false>, SumTile<true, true>}};
  const std::int64_t steps = CeilDiv(product.rows, kTile) * CeilDiv(product.columns, kTile) *
                             std::max<std::int64_t>(1, product.depth / kSide);
  // With few rows memory sets the pace, and the processor follows b by itself.
  Fetcher fetcher{product.rows > kTile ? product.upcoming : std::span<const float>(),
                  static_cast<size_t>(PaddedColumns(CeilDiv(std::ssize(product.upcoming), steps)))};

  alignas(64) float sums[kTile * kSumsWidth];
  for (std::int64_t row = 0; row < product.rows; row += kTile) {
    const std::int64_t rows = std::min(kTile, product.rows - row);
    if (row == 0 || rows < kTile) Configure(rows);
    for (std::int64_t first = 0; first < product.columns; first += kSumsWidth) {
      const std::int64_t end = std::min(first + kSumsWidth, product.columns);
      for (std::int64_t column = first; column < end; column += kTile) {
        kByShape[rows > kSide][end - column > kSide](
            product, elements, product.a + row * product.a_stride, rows,
            product.b + column * product.depth, fetcher, sums + (column - first));
      }
      finish(product, sums, row, rows, first);
    }
  }
  asm volatile("tilerelease");
}

}  // namespace greenroom::cpu::amx
