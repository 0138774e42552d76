// What the vector loops for float and double are written in. It is included once for each target.
#if defined(GR_VECTOR_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GR_VECTOR_LANES_INL_H
#undef GR_VECTOR_LANES_INL_H
#else
#define GR_VECTOR_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::int64_t kLanesOf = hn::MaxLanes(Tag<T>());

template <class T>
HWY_INLINE Vector<T> Splat(T value) {
  return hn::Set(Tag<T>(), value);
}

// It keeps NaN, because x86's minimum and maximum give their second operand if either is NaN.
HWY_INLINE Vector<float> Clamped(Vector<float> x, float low, float high) {
  return hn::Min(Splat(high), hn::Max(Splat(low), x));
}

// To nearest, ties to even, with the bits that Convert gives.
HWY_INLINE Vector<float> RoundToBFloat16(Vector<float> x) {
  const Tag<std::uint32_t> words;
  const auto bits = hn::BitCast(words, x);
  const auto odd = hn::ShiftRight<16>(bits) & hn::Set(words, 1);
  const auto rounded =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), bits | hn::Set(words, 0x400000),
                     bits + hn::Set(words, 0x7fff) + odd);
  return hn::BitCast(Tag<float>(), rounded & hn::Set(words, 0xffff0000));
}

// A place in a loop over arrays: a whole vector of elements from `at` on.
template <class D>
struct Whole {
  std::int64_t at;

  HWY_INLINE hn::Vec<D> Load(const hn::TFromD<D>* array, hn::TFromD<D> /*padding*/ = 0) const {
    return hn::LoadU(D(), array + at);
  }
  HWY_INLINE void Store(hn::Vec<D> values, hn::TFromD<D>* array) const {
    hn::StoreU(values, D(), array + at);
  }
  // The same place in arrays of another type, whose vectors have as many lanes.
  template <class Other>
  HWY_INLINE Whole<Other> As() const {
    return {at};
  }
};

// The last `count` elements, fewer than a vector. The other lanes load as `padding`.
template <class D>
struct Tail {
  std::int64_t at;
  size_t count;

  HWY_NOINLINE hn::Vec<D> Load(const hn::TFromD<D>* array, hn::TFromD<D> padding = 0) const {
    return hn::LoadNOr(hn::Set(D(), padding), D(), array + at, count);
  }
  HWY_NOINLINE void Store(hn::Vec<D> values, hn::TFromD<D>* array) const {
    hn::StoreN(values, D(), array + at, count);
  }
  template <class Other>
  HWY_INLINE Tail<Other> As() const {
    return {at, count};
  }
};

// Calls `body` with each place among `count` elements.
template <class T, class D = Tag<T>, class Body>
HWY_INLINE void ForEachVector(std::int64_t count, const Body& body) {
  constexpr std::int64_t kStep = hn::MaxLanes(D());
  std::int64_t at = 0;
  for (; at + kStep <= count; at += kStep) body(Whole<D>{at});
  if (at < count) body(Tail<D>{at, static_cast<size_t>(count - at)});
}

// The same, with kSums vectors of sums that `body(place, sums)` adds to. Returns their totals. They
// are emptied into doubles now and then, so a long row is as accurate as a short one.
template <class T, size_t kSums, class Body>
HWY_INLINE std::array<double, kSums> SumEachVector(std::int64_t count, const Body& body) {
  constexpr std::int64_t kBlock = 1024;
  std::array<double, kSums> totals = {};
  for (std::int64_t first = 0; first < count; first += kBlock) {
    std::array<Vector<T>, kSums> sums;
    for (Vector<T>& sum : sums) sum = hn::Zero(Tag<T>());
    ForEachVector<T>(count - first < kBlock ? count - first : kBlock, [&](auto place) HWY_ATTR {
      place.at += first;
      body(place, sums);
    });
    for (size_t i = 0; i < kSums; ++i) totals[i] += hn::ReduceSum(Tag<T>(), sums[i]);
  }
  return totals;
}

// Notices a NaN or an infinity among the vectors that it is shown.
template <class T>
class FiniteCheck {
 public:
  HWY_INLINE FiniteCheck() : zeros_(hn::Zero(Tag<T>())) {}
  // A finite number less itself has no bit set.
  HWY_INLINE void Show(Vector<T> values) { zeros_ = hn::Or(zeros_, hn::Sub(values, values)); }
  HWY_INLINE bool passed() const { return hn::AllFalse(Tag<T>(), hn::IsNaN(zeros_)); }

 private:
  Vector<T> zeros_;
};

// exp(x) as a factor near 1, and a power of two whose biased exponent is in the second's lowest
// bits.
template <class V>
HWY_INLINE std::array<V, 2> SplitExponential(V x) {
  using T = hn::TFromV<V>;
  constexpr bool kSingle = sizeof(T) == 4;
  // Adding this leaves the biased exponent of the nearest power of two in the lowest bits.
  const V rounder = Splat<T>(kSingle ? 0x1.8p23 + 127 : 0x1.8p52 + 1023);
  const V rounded = hn::MulAdd(x, Splat<T>(1.4426950408889634), rounder);
  const V power = rounded - rounder;
  // log 2 in two parts, the first so short that its product is exact.
  V rest = hn::NegMulAdd(power, Splat<T>(kSingle ? 0x1.62e4p-1 : 0x1.62e42feep-1), x);
  rest = hn::NegMulAdd(power, Splat<T>(kSingle ? 1.4286068203094173e-6 : 1.9082149292705877e-10),
                       rest);
  double coefficient = kSingle ? 1.0 / 5040 : 1.0 / 6227020800;
  V series = Splat<T>(coefficient);
  HWY_UNROLL(13)
  for (int degree = kSingle ? 7 : 13; degree > 0; --degree) {
    coefficient *= degree;
    series = hn::MulAdd(series, rest, Splat<T>(degree <= 2 ? 1 : coefficient));
  }
  return {series, rounded};
}

// The exponential for softmaxes, whose arguments are at most about 0. It keeps NaN, and gives 0
// where the result would be subnormal, since products with those are slow.
template <class V>
HWY_INLINE V ExpOfNonPositive(V x) {
  using T = hn::TFromV<V>;
  const Tag<T> tag;
  constexpr bool kSingle = sizeof(T) == 4;
  const auto [series, rounded] = SplitExponential(x);
  const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), rounded);
  const V scale = hn::BitCast(tag, hn::ShiftLeft<hwy::MantissaBits<T>()>(bits));
  return hn::IfThenZeroElse(x < Splat<T>(kSingle ? -86 : -707), series * scale);
}

}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
