#include "device/cpu/quantized/integer_loops.h"

#include <cmath>

#include "device/cpu/gemm/amx_gemm.h"
#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/quantized/integer_loops.cc"
#include <hwy/foreach_target.h>

#include <array>

#include "device/cpu/gemm/panel_tiles-inl.h"
#include "device/cpu/quantized/byte_dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

using dots::kHalves;
using dots::kWords;
using dots::Words;
using tiles::kLanes;
using V = Vector<float>;
constexpr Tag<float> kFloats;
constexpr Tag<std::uint8_t> kBytes;
constexpr std::int64_t kStrip = Requantization::kStrip;
template <class T>
using Narrow = hn::Rebind<T, Tag<float>>;

// The tiles hold the bits of the sums as floats, and do nothing else with them.
HWY_INLINE Words AsWords(V bits) { return hn::BitCast(kWords, bits); }
HWY_INLINE Words LoadWords(const float* from) { return AsWords(hn::LoadU(kFloats, from)); }

struct QuadStep {
  static constexpr int kLeftWords = 1;

  static void MakeLeft(const std::uint8_t* from, std::int64_t count, std::uint8_t flip, float* to) {
    to[(count - 1) / 4] = 0;
    ForEachVector<std::uint8_t>(count, [&](auto place) HWY_ATTR {
      place.Store(place.Load(from) ^ Splat(flip), reinterpret_cast<std::uint8_t*>(to));
    });
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void Accumulate(const float* a, std::int64_t a_stride, const float* b,
                                    V (&sums)[kRows][kVectors]) {
    Words right[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) right[v] = LoadWords(b + v * kLanes);
    GR_FOR_EACH_SUM sums[r][v] = hn::BitCast(
        kFloats, dots::Add<true>(dots::SplatWord(a + r * a_stride), right[v], AsWords(sums[r][v])));
  }
};

// Without VNNI, for weights whose products with two bytes fit in 16 bits.
struct PairStep : QuadStep {
  template <int kRows, int kVectors>
  static HWY_INLINE void Accumulate(const float* a, std::int64_t a_stride, const float* b,
                                    V (&sums)[kRows][kVectors]) {
    alignas(64) static constexpr std::array<std::int16_t, 32> kOnes = [] {
      std::array<std::int16_t, 32> ones{};
      ones.fill(1);
      return ones;
    }();
    const std::int16_t* ones = kOnes.data();
    Vector<std::int8_t> right[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v)
      right[v] = hn::BitCast(Tag<std::int8_t>(), LoadWords(b + v * kLanes));
    GR_FOR_EACH_SUM {
      const auto left = hn::BitCast(kBytes, dots::SplatWord(a + r * a_stride));
      asm volatile("" : "+r"(ones));  // No register is left for them.
      Words sum =
          AsWords(sums[r][v]) +
          hn::WidenMulPairwiseAdd(kWords, hn::SatWidenMulPairwiseAdd(kHalves, left, right[v]),
                                  hn::Load(kHalves, ones));
      asm volatile("" : "+v"(sum.raw));  // Or the compiler regroups the sums, and spills them.
      sums[r][v] = hn::BitCast(kFloats, sum);
    }
  }
};

// For any other weights, both sides are widened to 16 bits.
struct WideningStep {
  static constexpr int kLeftWords = 2;

  static void MakeLeft(const std::uint8_t* from, std::int64_t count, std::uint8_t flip, float* to) {
    using Half = hn::Rebind<std::uint8_t, Tag<std::int16_t>>;
    constexpr std::int64_t kStep = kLanesOf<std::int16_t>;
    auto* const halves = reinterpret_cast<std::int16_t*>(to);
    std::fill_n(to + (count - 1) / 4 * 2, 2, 0.0F);
    if (count < kStep) {
      for (std::int64_t i = 0; i < count; ++i) {
        const auto half = static_cast<std::int16_t>(from[i] ^ flip);
        std::memcpy(halves + i, &half, sizeof(half));
      }
      return;
    }
    // The last vector overlaps the one before.
    for (std::int64_t next = 0; next < count; next += kStep) {
      const std::int64_t at = std::min(next, count - kStep);
      const auto bytes = hn::LoadU(Half(), from + at) ^ hn::Set(Half(), flip);
      hn::StoreU(hn::PromoteTo(kHalves, bytes), kHalves, halves + at);
    }
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void Accumulate(const float* a, std::int64_t a_stride, const float* b,
                                    V (&sums)[kRows][kVectors]) {
    HWY_UNROLL(2)
    for (int half = 0; half < 2; ++half) {
      Words right[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const auto pairs = hn::BitCast(kHalves, LoadWords(b + v * kLanes));
        right[v] =
            hn::BitCast(kWords, hn::ShiftRight<8>(half == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
      }
      GR_FOR_EACH_SUM {
        Words sum = AsWords(sums[r][v]) +
                    dots::OfHalves(dots::SplatWord(a + r * a_stride + half), right[v]);
        asm volatile("" : "+v"(sum.raw));  // Or the compiler regroups the sums, and spills them.
        sums[r][v] = hn::BitCast(kFloats, sum);
      }
      asm volatile("" ::: "memory");  // Loading the words again saves the registers to keep them.
    }
  }
};

std::int32_t SumBytes(const std::uint8_t* from, std::int64_t count, std::uint8_t flip) {
  auto sums = hn::Zero(Tag<std::uint64_t>());
  ForEachVector<std::uint8_t>(count, [&](auto place) HWY_ATTR {
    sums += hn::SumsOf8(place.Load(from, flip) ^ hn::Set(kBytes, flip));
  });
  return static_cast<std::int32_t>(hn::ReduceSum(Tag<std::uint64_t>(), sums));
}

template <class T, int kPixels, class Place>
HWY_INLINE void SumWindows(const DepthwiseRun& run, std::int64_t pixel, Place place,
                           std::int32_t* sums) {
  Words totals[kPixels];
  HWY_UNROLL(4)
  for (int i = 0; i < kPixels; ++i) totals[i] = hn::Zero(kWords);
  for (std::int64_t tap = 0; tap < run.taps; ++tap) {
    const Words weights = hn::LoadU(kWords, run.weights + tap * kStrip + place.at);
    const T* const first = reinterpret_cast<const T*>(run.inputs[tap]) + pixel * run.steps[tap];
    HWY_UNROLL(4)
    for (int i = 0; i < kPixels; ++i) {
      const auto bytes = place.template As<Narrow<T>>().Load(first + i * run.steps[tap]);
      totals[i] += dots::OfHalves(hn::PromoteTo(kWords, bytes), weights);
    }
  }
  HWY_UNROLL(4)
  for (int i = 0; i < kPixels; ++i)
    hn::StoreU(totals[i], kWords, sums + (pixel + i) * kStrip + place.at);
}

template <class T>
void DepthwiseOf(const DepthwiseRun& run, std::int32_t* sums) {
  ForEachVector<std::int32_t>(run.channels, [&](auto place) HWY_ATTR {
    if (run.pixels < 4) {
      for (std::int64_t pixel = 0; pixel < run.pixels; ++pixel)
        SumWindows<T, 1>(run, pixel, place, sums);
      return;
    }
    for (std::int64_t pixel = 0; pixel < run.pixels; pixel += 4)
      SumWindows<T, 4>(run, std::min(pixel, run.pixels - 4), place, sums);
  });
}

void Depthwise(const DepthwiseRun& run, std::int32_t* sums) {
  run.is_signed ? DepthwiseOf<std::int8_t>(run, sums) : DepthwiseOf<std::uint8_t>(run, sums);
}

template <class T>
HWY_FLATTEN void FinishAs(const Requantization& how, const std::int32_t* sums,
                          const std::int32_t* row_sums, std::int64_t rows, std::int64_t columns,
                          T* out, std::int64_t stride) {
  const V low = Splat(how.low);
  const V high = Splat(how.high);
  // Adding it leaves the nearest integer in the lowest bits.
  const V rounder = Splat(0x1.8p23F);
  const Words origin = AsWords(rounder) - Splat(how.zero_point);
  const std::int64_t packed = sizeof(T) == 1 ? columns / (4 * kLanes) * (4 * kLanes) : 0;
  for (std::int64_t row = 0; row < rows; ++row, sums += kStrip, out += stride) {
    const auto total = [&, sums](std::int64_t at) HWY_ATTR {
      const Words sum = hn::LoadU(kWords, sums + at) + hn::Load(kWords, how.offsets + at);
      if (row_sums == nullptr) return sum;
      return sum - hn::Load(kWords, how.weight_zeros + at) * Splat(row_sums[row]);
    };
    const auto result = [&](std::int64_t at) HWY_ATTR {
      const V scaled = hn::ConvertTo(kFloats, total(at)) * hn::Load(kFloats, how.scales + at);
      return hn::Min(high, hn::Max(low, scaled + hn::Load(kFloats, how.bias + at)));
    };
    const auto code = [&](std::int64_t at)
                          HWY_ATTR { return AsWords(result(at) + rounder) - origin; };
    if constexpr (sizeof(T) == 1) {
      for (std::int64_t at = 0; at < packed; at += 4 * kLanes) {
        const auto first = hn::OrderedDemote2To(kHalves, code(at), code(at + kLanes));
        const auto second =
            hn::OrderedDemote2To(kHalves, code(at + 2 * kLanes), code(at + 3 * kLanes));
        hn::StoreU(hn::OrderedDemote2To(Tag<T>(), first, second), Tag<T>(), out + at);
      }
    }
    ForEachVector<std::int32_t>(columns - packed, [&, out](auto place) HWY_ATTR {
      const auto to = place.template As<Narrow<T>>();
      if constexpr (std::is_same_v<T, std::int32_t>) {
        to.Store(total(place.at), out);
      } else if constexpr (std::is_same_v<T, float>) {
        to.Store(result(place.at), out);
      } else {
        to.Store(hn::DemoteTo(Narrow<T>(), code(packed + place.at)), out + packed);
      }
    });
  }
}

void Finish(const Requantization& how, const std::int32_t* sums, const std::int32_t* row_sums,
            std::int64_t rows, std::int64_t columns, void* out, std::int64_t stride) {
  if (how.output == DType::kInt8)
    return FinishAs(how, sums, row_sums, rows, columns, static_cast<std::int8_t*>(out), stride);
  if (how.output == DType::kUint8)
    return FinishAs(how, sums, row_sums, rows, columns, static_cast<std::uint8_t*>(out), stride);
  if (how.output == DType::kInt32)
    return FinishAs(how, sums, row_sums, rows, columns, static_cast<std::int32_t*>(out), stride);
  FinishAs(how, sums, row_sums, rows, columns, static_cast<float*>(out), stride);
}

void Extremes(const float* from, std::int64_t count, float& lowest, float& highest) {
  V low = Splat(lowest);
  V high = Splat(highest);
  auto nan = hn::MaskFalse(kFloats);
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const V x = place.Load(from, highest);
    low = hn::Min(x, low);
    high = hn::Max(x, high);
    nan = hn::Or(nan, hn::IsNaN(x));
  });
  lowest = hn::AllFalse(kFloats, nan) ? hn::ReduceMin(kFloats, low) : NAN;
  highest = hn::ReduceMax(kFloats, high);
}

void Quantize(const float* from, std::int64_t count, float scale, float zero_point,
              std::uint8_t* to) {
  ForEachVector<float>(count, [&, from, to](auto place) HWY_ATTR {
    const V y = hn::Round(place.Load(from) / Splat(scale)) + Splat(zero_point);
    const V held = hn::Min(hn::Max(y, Splat(0.0F)), Splat(255.0F));
    place.template As<Narrow<std::uint8_t>>().Store(
        hn::DemoteTo(Narrow<std::uint8_t>(), hn::ConvertInRangeTo(kWords, held)), to);
  });
}

template <class Step>
IntegerProduct ProductOf() {
  return {{kLanes, tiles::kWidth, tiles::kTileRows, Step::kLeftWords, tiles::Multiply<Step>},
          Step::MakeLeft};
}

IntegerLoops MakeIntegerLoops() {
  IntegerProduct quads = ProductOf<QuadStep>();
#if HWY_TARGET <= HWY_AVX3
  if (amx::IsUsable()) {
    quads.panels.width = quads.panels.tile_rows = amx::kSide;
    quads.panels.multiply = [](const PanelGemm& p) {
      amx::Multiply(p, amx::Elements::kBytes, tiles::FinishSpilled);
    };
  }
#endif
  if (dots::HasVnni()) return {quads, quads, SumBytes, Depthwise, Finish, Extremes, Quantize};
  return {ProductOf<PairStep>(),
          ProductOf<WideningStep>(),
          SumBytes,
          Depthwise,
          Finish,
          Extremes,
          Quantize};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(IntegerLoops)
#endif
