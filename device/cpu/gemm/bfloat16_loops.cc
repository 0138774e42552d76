#include "device/cpu/gemm/bfloat16_loops.h"

#include <cstring>

#include "device/cpu/gemm/amx_gemm.h"
#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/gemm/bfloat16_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/gemm/panel_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

using tiles::kLanes;
using V = Vector<float>;
constexpr Tag<float> kFloats;
constexpr Tag<std::uint32_t> kWords;
constexpr hn::Rebind<hwy::bfloat16_t, Tag<float>> kHalves;

HWY_INLINE V Rounded(V x) { return hn::PromoteTo(kFloats, hn::DemoteTo(kHalves, x)); }

void PairRows(const float* first, const float* second, std::int64_t count, float* to) {
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const auto low = hn::ShiftRight<16>(hn::BitCast(kWords, Rounded(place.Load(first))));
    place.Store(hn::Or(hn::BitCast(kFloats, low), Rounded(place.Load(second))), to);
  });
}

void Interleave(const std::uint16_t* first, const std::uint16_t* second, std::int64_t count,
                float* to) {
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const auto halves = place.template As<hn::Rebind<std::uint16_t, Tag<float>>>();
    const auto high = hn::ShiftLeft<16>(hn::PromoteTo(kWords, halves.Load(second)));
    place.Store(hn::BitCast(kFloats, hn::PromoteTo(kWords, halves.Load(first)) | high), to);
  });
}

// Without bfloat16 instructions: a stays float32, and the weights are widened as they are read.
struct WideningStep {
  static constexpr int kLeftWords = 2;

  static void RoundLeft(const float* from, std::int64_t count, float* to) {
    ForEachVector<float>(count,
                         [&](auto place) HWY_ATTR { place.Store(Rounded(place.Load(from)), to); });
    if (count % 2 != 0) to[count] = 0;
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void Accumulate(const float* a, std::int64_t a_stride, const float* b,
                                    V (&sums)[kRows][kVectors]) {
    HWY_UNROLL(2)
    for (int half = 0; half < 2; ++half) {
      V right[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const auto pairs = hn::BitCast(kWords, hn::LoadU(kFloats, b + v * kLanes));
        right[v] = hn::BitCast(
            kFloats, half == 0 ? hn::ShiftLeft<16>(pairs) : pairs & hn::Set(kWords, 0xffff0000));
      }
      GR_FOR_EACH_SUM sums[r][v] = hn::MulAdd(Splat(a[r * a_stride + half]), right[v], sums[r][v]);
      asm volatile("" ::: "memory");  // Loading the pairs again saves the registers to keep them.
    }
  }
};

#if HWY_TARGET <= HWY_AVX3
// With them, a is in pairs too, and one instruction does the work of two.
struct PairStep {
  static constexpr int kLeftWords = 1;

  static void RoundLeft(const float* from, std::int64_t count, float* to) {
    auto* const halves = reinterpret_cast<hwy::bfloat16_t*>(to);
    ForEachVector<float>(count, [&](auto place) HWY_ATTR {
      place.template As<decltype(kHalves)>().Store(hn::DemoteTo(kHalves, place.Load(from)), halves);
    });
    if (count % 2 != 0) std::memset(halves + count, 0, sizeof(*halves));
  }

  // In assembly, because Highway has the instruction only in targets that require much more.
  static HWY_INLINE V AddDots(V left, V right, V sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return sum;
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void Accumulate(const float* a, std::int64_t a_stride, const float* b,
                                    V (&sums)[kRows][kVectors]) {
    V right[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(kFloats, b + v * kLanes);
    GR_FOR_EACH_SUM sums[r][v] = AddDots(Splat(a[r * a_stride]), right[v], sums[r][v]);
  }
};

Bfloat16Loops AmxLoops() {
  static_assert(amx::kSide == kLanes && amx::kSumsWidth == tiles::kWidth);
  const auto multiply = [](const PanelGemm& p) {
    amx::Multiply(p, amx::Elements::kBfloat16, tiles::FinishSpilled);
  };
  return {{kLanes, amx::kSide, amx::kSide, PairStep::kLeftWords, multiply},
          PairRows,
          Interleave,
          PairStep::RoundLeft};
}
#endif

template <class Step>
Bfloat16Loops LoopsOf() {
  return {{kLanes, tiles::kWidth, tiles::kTileRows, Step::kLeftWords, tiles::Multiply<Step>},
          PairRows,
          Interleave,
          Step::RoundLeft};
}

Bfloat16Loops MakeBfloat16Loops() {
#if HWY_TARGET <= HWY_AVX3
  if (amx::IsUsable()) return AmxLoops();
  // On Intel's processors, vdpbf16ps is slower than the two multiply-adds that it replaces.
  if (__builtin_cpu_supports("avx512bf16") && !__builtin_cpu_is("intel")) {
    return LoopsOf<PairStep>();
  }
#endif
  return LoopsOf<WideningStep>();
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(Bfloat16Loops)
#endif
