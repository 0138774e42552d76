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

// Writes a vector of words for each of `span` pixels from `start` on. The second line may be null.
template <class Place>
HWY_INLINE void PairLines(const IntegerDepthwiseRun& run, const IntegerDepthwiseRun::Line* low,
                          const IntegerDepthwiseRun::Line* high, Place place, std::int64_t start,
                          std::int64_t span, std::int32_t* to) {
  const auto bytes = place.template As<Narrow<std::uint8_t>>();
  const Words flip = Splat<std::int32_t>(run.flip * 0x10001);
  const auto [begin, end] = run.axis.Inside(start, 1, span);
  const Words padding = Splat<std::int32_t>(run.zero * 0x10001) ^ flip;
  for (std::int64_t i = 0; i < begin; ++i) hn::Store(padding, kWords, to + i * kLanes);
  for (std::int64_t i = end; i < span; ++i) hn::Store(padding, kWords, to + i * kLanes);
  const auto at = [&](IntegerDepthwiseRun::Line line, std::int64_t i) HWY_ATTR {
    return hn::PromoteTo(kWords, bytes.Load(line.first + (start + i) * line.step));
  };
  const IntegerDepthwiseRun::Line first = *low;
  if (high == nullptr) {
    for (std::int64_t i = begin; i < end; ++i)
      hn::Store(at(first, i) ^ flip, kWords, to + i * kLanes);
    return;
  }
  const IntegerDepthwiseRun::Line second = *high;
  for (std::int64_t i = begin; i < end; ++i)
    hn::Store(hn::Xor3(at(first, i), hn::ShiftLeft<16>(at(second, i)), flip), kWords,
              to + i * kLanes);
}

HWY_NOINLINE void SumWindows(const IntegerDepthwiseRun& run, std::int64_t span,
                             std::int64_t channel, std::int32_t* sums) {
  constexpr int kPixels = IntegerDepthwiseRun::kPixels;
  const std::int64_t step = run.axis.stride * kLanes;
  const std::int64_t groups = (std::ssize(run.lines) + 1) / 2;
  for (std::int64_t pixel = 0; pixel < run.pixels; pixel += kPixels) {
    Words totals[kPixels];
    HWY_UNROLL(8)
    for (int i = 0; i < kPixels; ++i) totals[i] = hn::Zero(kWords);
    const std::int32_t* weights = run.weights + channel;
    for (std::int64_t group = 0; group < groups; ++group) {
      const std::int32_t* pairs = run.pairs + group * span * kLanes + pixel * step;
      for (std::int64_t tap = 0; tap < run.axis.taps;
           ++tap, weights += kStrip, pairs += run.axis.dilation * kLanes) {
        const Words both = hn::Load(kWords, weights);
        HWY_UNROLL(8)
        for (int i = 0; i < kPixels; ++i)
          totals[i] += dots::OfHalves(both, hn::Load(kWords, pairs + i * step));
      }
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kPixels; ++i)
      hn::Store(totals[i], kWords, sums + (pixel + i) * kStrip + channel);
  }
}

void Depthwise(const IntegerDepthwiseRun& run, std::int32_t* sums) {
  const std::int64_t start = run.axis.InputAt(run.first, 0);
  const std::int64_t span = IntegerDepthwiseRun::Span(run.axis, run.pixels);
  ForEachVector<std::int32_t>(run.channels, [&](auto place) HWY_ATTR {
    std::int32_t* to = run.pairs;
    for (size_t i = 0; i < run.lines.size(); i += 2, to += span * kLanes) {
      PairLines(run, &run.lines[i], i + 1 < run.lines.size() ? &run.lines[i + 1] : nullptr, place,
                start, span, to);
    }
    SumWindows(run, span, place.at, sums);
  });
}

// Clips and rounds up to four vectors of results, and stores them as bytes.
template <class T>
class BytePacker {
 public:
  HWY_INLINE explicit BytePacker(const Requantization& how)
      : high_(Splat(how.high)),
        zero_(Splat(static_cast<std::int16_t>(how.zero_point))),
        low_(Splat(static_cast<T>(how.low + static_cast<float>(how.zero_point)))) {
    // Packing works within each 16 bytes.
    HWY_ALIGN std::int32_t order[kLanes];
    for (int i = 0; i < kLanes; ++i) order[i] = i % (kLanes / 4) * 4 + i / (kLanes / 4);
    order_ = hn::Load(kWords, order);
  }

  // `result(v)` gives the vector v.
  template <int kVectors, class Results>
  HWY_INLINE void Store(const Results& result, std::int64_t count, T* to) const {
    Words codes[4];
    HWY_UNROLL(4)
    for (int v = 0; v < 4; ++v) {
      codes[v] = v < kVectors ? hn::ConvertInRangeTo(kWords, hn::Round(hn::Min(result(v), high_)))
                              : codes[0];
    }
    const auto halves = [&](int v) HWY_ATTR {
      return hn::SaturatedAdd(hn::ReorderDemote2To(kHalves, codes[v], codes[v + 1]), zero_);
    };
    Words packed =
        hn::BitCast(kWords, hn::Max(hn::ReorderDemote2To(Tag<T>(), halves(0), halves(2)), low_));
    if constexpr (kLanes > 4)
      packed = hn::TableLookupLanes(packed, hn::IndicesFromVec(kWords, order_));
    if (count >= 4 * kLanes) return hn::StoreU(hn::BitCast(Tag<T>(), packed), Tag<T>(), to);
    hn::StoreN(hn::BitCast(Tag<T>(), packed), Tag<T>(), to, static_cast<size_t>(count));
  }

 private:
  V high_;
  Vector<std::int16_t> zero_;
  Vector<T> low_;
  Words order_;
};

// For the `count` columns from `first` on, which take kVectors.
template <class T, int kVectors>
HWY_FLATTEN void FinishColumns(const Requantization& how, const std::int32_t* sums,
                               const std::int32_t* row_sums, std::int64_t rows, std::int64_t first,
                               std::int64_t count, T* out, std::int64_t stride) {
  Words offsets[kVectors];
  V scales[kVectors];
  V bias[kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    offsets[v] = hn::Load(kWords, how.offsets + first + v * kLanes);
    scales[v] = hn::Load(kFloats, how.scales + first + v * kLanes);
    bias[v] = hn::Load(kFloats, how.bias + first + v * kLanes);
  }
  const auto total = [&](std::int64_t row, int v) HWY_ATTR {
    const Words sum = hn::LoadU(kWords, sums + row * kStrip + first + v * kLanes) + offsets[v];
    if (row_sums == nullptr) return sum;
    return sum - hn::Load(kWords, how.weight_zeros + first + v * kLanes) * Splat(row_sums[row]);
  };
  if constexpr (sizeof(T) == 1) {
    const BytePacker<T> packer(how);
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto result = [&](int v) HWY_ATTR {
        return hn::MulAdd(hn::ConvertTo(kFloats, total(row, v)), scales[v], bias[v]);
      };
      packer.template Store<kVectors>(result, count, out + row * stride + first);
    }
  } else {
    const float low = how.low;
    const float high = how.high;
    for (std::int64_t row = 0; row < rows; ++row) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        Vector<T> result = hn::BitCast(Tag<T>(), total(row, v));
        if constexpr (std::is_same_v<T, float>)
          result =
              Clamped(hn::ConvertTo(kFloats, AsWords(result)) * scales[v] + bias[v], low, high);
        T* const to = out + row * stride + first + v * kLanes;
        if (v + 1 < kVectors || count >= kVectors * kLanes) {
          hn::StoreU(result, Tag<T>(), to);
        } else {
          hn::StoreN(result, Tag<T>(), to, static_cast<size_t>(count - v * kLanes));
        }
      }
    }
  }
}

template <class T>
void FinishAs(const Requantization& how, const std::int32_t* sums, const std::int32_t* row_sums,
              std::int64_t rows, std::int64_t columns, void* out, std::int64_t stride) {
  static constexpr std::array kByVectors = {FinishColumns<T, 1>, FinishColumns<T, 2>,
                                            FinishColumns<T, 3>, FinishColumns<T, 4>};
  for (std::int64_t first = 0; first < columns; first += 4 * kLanes) {
    const std::int64_t count = std::min(4 * kLanes, columns - first);
    kByVectors[(count - 1) / kLanes](how, sums, row_sums, rows, first, count, static_cast<T*>(out),
                                     stride);
  }
}

void Finish(const Requantization& how, const std::int32_t* sums, const std::int32_t* row_sums,
            std::int64_t rows, std::int64_t columns, void* out, std::int64_t stride) {
  const auto finish = how.output == DType::kInt8    ? FinishAs<std::int8_t>
                      : how.output == DType::kUint8 ? FinishAs<std::uint8_t>
                      : how.output == DType::kInt32 ? FinishAs<std::int32_t>
                                                    : FinishAs<float>;
  finish(how, sums, row_sums, rows, columns, out, stride);
}

template <class T>
HWY_FLATTEN void AddAs(Addend a, Addend b, const Requantization& how, std::int64_t count, T* out) {
  const auto term = [](Addend side, auto place) HWY_ATTR {
    const auto codes = place.template As<Narrow<std::uint8_t>>().Load(side.codes);
    const Words number = hn::PromoteTo(kWords, codes) ^ Splat<std::int32_t>(side.flip);
    return (hn::ConvertTo(kFloats, number) - Splat(side.zero)) * Splat(side.scale);
  };
  const auto sum = [&](auto place) HWY_ATTR { return term(a, place) + term(b, place); };
  if constexpr (sizeof(T) == 1) {
    const BytePacker<T> packer(how);
    std::int64_t done = 0;
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
      const auto result = [&](int v) HWY_ATTR { return sum(Whole<Tag<float>>{done + v * kLanes}); };
      packer.template Store<4>(result, 4 * kLanes, out + done);
    }
    ForEachVector<float>(count - done, [&](auto place) HWY_ATTR {
      place.at += done;
      packer.template Store<1>([&](int /*v*/) HWY_ATTR { return sum(place); },
                               std::min(kLanes, count - place.at), out + place.at);
    });
  } else {
    ForEachVector<float>(count, [&](auto place) HWY_ATTR {
      place.Store(Clamped(sum(place), how.low, how.high), out);
    });
  }
}

void Add(const Addend& a, const Addend& b, const Requantization& how, std::int64_t count,
         void* out) {
  if (how.output == DType::kInt8) return AddAs(a, b, how, count, static_cast<std::int8_t*>(out));
  if (how.output == DType::kUint8) return AddAs(a, b, how, count, static_cast<std::uint8_t*>(out));
  AddAs(a, b, how, count, static_cast<float*>(out));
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
  if (dots::HasVnni()) return {quads, quads, SumBytes, Depthwise, Finish, Add, Extremes, Quantize};
  return {ProductOf<PairStep>(),
          ProductOf<WideningStep>(),
          SumBytes,
          Depthwise,
          Finish,
          Add,
          Extremes,
          Quantize};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(IntegerLoops)
#endif
