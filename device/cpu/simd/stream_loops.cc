#include "device/cpu/simd/stream_loops.h"

#include <algorithm>

#include "device/cpu/simd/vector_targets.h"
#include "graph/kernel_ops/update_math.h"

#define HWY_TARGET_INCLUDE "device/cpu/simd/stream_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

// A copy of the rates, which the compiler knows that no store changes.
template <class T, class Rate>
struct Rates {
  T values[static_cast<size_t>(Rate::kCount)];

  explicit Rates(const T* rates) { std::copy_n(rates, std::size(values), values); }
  HWY_INLINE Vector<T> operator()(Rate rate) const {
    return Splat(values[static_cast<size_t>(rate)]);
  }
  HWY_INLINE bool Has(Rate rate) const { return values[static_cast<size_t>(rate)] != 0; }
};

template <class T>
void Adam(T* const* variables, const T* gradients, const T* rates, std::int64_t count) {
  if (AdamIsIdle(rates)) return;
  const Rates<T, kernel_op::AdamRate> rate(rates);
  T* const weights = variables[0];
  T* const means = variables[1];
  T* const squares = variables[2];
  ForEachVector<T>(count, [&](auto place) HWY_ATTR {
    Vector<T> weight = place.Load(weights);
    Vector<T> mean = place.Load(means);
    Vector<T> square = place.Load(squares);
    GR_ADAM_UPDATE(weight, mean, square, place.Load(gradients), rate, rate.Has, hn::Sqrt);
    place.Store(weight, weights);
    place.Store(mean, means);
    place.Store(square, squares);
  });
}

template <class T>
void Momentum(T* const* variables, const T* gradients, const T* rates, std::int64_t count) {
  if (MomentumIsIdle(rates)) return;
  const Rates<T, kernel_op::MomentumRate> rate(rates);
  T* const weights = variables[0];
  T* const velocities = variables[1];
  ForEachVector<T>(count, [&](auto place) HWY_ATTR {
    Vector<T> weight = place.Load(weights);
    Vector<T> velocity = place.Load(velocities);
    GR_MOMENTUM_UPDATE(weight, velocity, place.Load(gradients), rate, rate.Has);
    place.Store(weight, weights);
    place.Store(velocity, velocities);
  });
}

using Word = std::uint32_t;
// Each lane runs the generator for one block. A group starts at a multiple of this.
constexpr std::int64_t kGroup = 4 * kLanesOf<Word>;

HWY_INLINE Vector<float> DrawsOf(Vector<Word> words) {
  const auto top = hn::BitCast(Tag<std::int32_t>(), hn::ShiftRight<8>(words));
  return hn::ConvertTo(Tag<float>(), top) * Splat(0x1p-24F);
}

// RandomStream::Draw for the group of positions from `first` on.
HWY_INLINE void DrawGroup(const RandomStream& stream, std::int64_t first, float* out) {
  const auto block = static_cast<std::uint64_t>(first / 4);
  Vector<Word> a = hn::Iota(Tag<Word>(), 0) + Splat(static_cast<Word>(block));
  Vector<Word> b = Splat(static_cast<Word>(block >> 32));
  Vector<Word> c = Splat(stream.stream);
  Vector<Word> d = Splat(stream.counter);
  const Vector<Word> for_a = Splat(kPhiloxMultiplier0);
  const Vector<Word> for_c = Splat(kPhiloxMultiplier1);
  for (Word round = 0; round < kPhiloxRounds; ++round) {
    const Vector<Word> next_a =
        hn::MulHigh(c, for_c) ^ b ^ Splat(stream.seed_low + round * kPhiloxKeyStep0);
    const Vector<Word> next_c =
        hn::MulHigh(a, for_a) ^ d ^ Splat(stream.seed_high + round * kPhiloxKeyStep1);
    b = c * for_c;
    d = a * for_a;
    a = next_a;
    c = next_c;
  }
  hn::StoreInterleaved4(DrawsOf(a), DrawsOf(b), DrawsOf(c), DrawsOf(d), Tag<float>(), out);
}

template <class T>
void Draw(const RandomStream& stream, std::int64_t first, std::int64_t count, T* out) {
  for (std::int64_t group = first / kGroup * kGroup; group < first + count; group += kGroup) {
    float draws[kGroup];
    DrawGroup(stream, group, draws);
    const std::int64_t begin = std::max(group, first);
    const std::int64_t end = std::min(group + kGroup, first + count);
    if (end - begin == kGroup) {
      std::copy_n(draws, kGroup, out + (begin - first));
    } else {
      std::copy(draws + (begin - group), draws + (end - group), out + (begin - first));
    }
  }
}

template <class T>
void DropoutFactors(const RandomStream& stream, std::int64_t first, std::int64_t count, float ratio,
                    T* out) {
  Draw(stream, first, count, out);
  const Vector<T> kept = Splat(DropoutFactor<T>(ratio, ratio));
  ForEachVector<T>(count, [&](auto place) HWY_ATTR {
    place.Store(hn::IfThenElseZero(place.Load(out) >= Splat<T>(ratio), kept), out);
  });
}

template <class T>
StreamLoops<T> MakeStreamLoops() {
  return {Adam<T>, Momentum<T>, Draw<T>, DropoutFactors<T>};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_LOOPS(StreamLoops)
#endif
