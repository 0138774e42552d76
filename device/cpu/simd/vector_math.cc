#include "device/cpu/simd/vector_math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/simd/vector_math.cc"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D kTag;
constexpr size_t kLanes = hn::MaxLanes(kTag);

// Neg, Abs, Sqrt, Floor, Ceil, Trunc and Round are Highway's own.
HWY_INLINE V K(double constant) { return hn::Set(kTag, static_cast<float>(constant)); }
HWY_INLINE V Select(hn::Mask<D> mask, V then, V otherwise) {
  return hn::IfThenElse(mask, then, otherwise);
}
HWY_INLINE V Saturate(V x) { return Select(x < K(0), K(0), Select(x > K(1), K(1), x)); }

// The power of two comes in halves, so that the result can be subnormal or infinite.
HWY_INLINE V Exp(V x) {
  const hn::RebindToSigned<D> integers;
  const auto [fraction, rounded] = SplitExponential(Clamped(x, -104, 89));
  // Twice the bias is in the sum, and so once in each half.
  const auto sum =
      (hn::BitCast(integers, rounded) + hn::Set(integers, 127)) & hn::Set(integers, 511);
  const auto half = hn::ShiftRight<1>(sum);
  return fraction * hn::BitCast(kTag, hn::ShiftLeft<23>(half)) *
         hn::BitCast(kTag, hn::ShiftLeft<23>(sum - half));
}

// Highway's functions leave NaN, infinities and large arguments to the caller.
HWY_INLINE V Tanh(V x) { return Select(x == x, hn::Tanh(kTag, x), x); }
HWY_INLINE V Log(V x) {
  const V positive = Select(x < K(HUGE_VAL), hn::Log(kTag, x), x);
  return Select(x > K(0), positive, Select(x == K(0), K(-HUGE_VAL), K(NAN)));
}
HWY_INLINE V Expm1(V x) { return Select(hn::Abs(x) < K(1), hn::Expm1(kTag, x), Exp(x) - K(1)); }
// The quotient makes up for what the sum rounded away.
HWY_INLINE V Log1p(V x) {
  const V sum = x + K(1);
  return Select(hn::Or(sum == K(1), x == K(HUGE_VAL)), x, Log(sum) * (x / (sum - K(1))));
}

template <size_t kCount>
HWY_INLINE V Polynomial(V x, const float (&coefficients)[kCount]) {
  V sum = K(coefficients[kCount - 1]);
  HWY_UNROLL(8)
  for (size_t i = 2; i <= kCount; ++i) sum = hn::MulAdd(sum, x, K(coefficients[kCount - i]));
  return sum;
}

// The best fit to erf(x) / x among quotients of this degree in x * x, as far as erf(x) is not 1 in
// float32. With rounding it is within 4e-7 of the function.
HWY_INLINE V Erf(V x) {
  constexpr float kAbove[] = {1.12837911F,    0.190406978F,    0.0527487956F,
                              0.00376564008F, 0.000284883427F, 2.05008587e-06F};
  constexpr float kBelow[] = {
      1, 0.502076507F, 0.11410933F, 0.0149692632F, 0.00116254145F, 3.80917372e-05F};
  const V size = hn::Abs(x);
  const V near = size * Polynomial(x * x, kAbove) / Polynomial(x * x, kBelow);
  return hn::CopySignToAbs(Select(size >= K(3.92), K(1), hn::Min(K(1), near)), x);
}

// For the functions whose hard cases are better left to the C library.
HWY_NOINLINE V EachLane(float (*function)(float, float), V x, V y) {
  HWY_ALIGN float xs[kLanes];
  HWY_ALIGN float ys[kLanes];
  hn::Store(x, kTag, xs);
  hn::Store(y, kTag, ys);
  for (size_t i = 0; i < kLanes; ++i) xs[i] = function(xs[i], ys[i]);
  return hn::Load(kTag, xs);
}
HWY_INLINE V Pow(V x, V y) { return EachLane(powf, x, y); }
HWY_INLINE V Remainder(V x, V y) { return EachLane(fmodf, x, y); }
HWY_INLINE V Atan2(V y, V x) { return EachLane(atan2f, y, x); }
#define GR_FROM_LIBRARY(name, function)                                  \
  float name##OfFirst(float x, float /*unused*/) { return function(x); } \
  HWY_INLINE V name(V x) { return EachLane(name##OfFirst, x, x); }
GR_FROM_LIBRARY(AnySin, sinf)
GR_FROM_LIBRARY(AnyCos, cosf)
GR_FROM_LIBRARY(Tan, tanf)
GR_FROM_LIBRARY(Asin, asinf)
GR_FROM_LIBRARY(Acos, acosf)
GR_FROM_LIBRARY(Atan, atanf)
GR_FROM_LIBRARY(Sinh, sinhf)
GR_FROM_LIBRARY(Cosh, coshf)
GR_FROM_LIBRARY(Asinh, asinhf)
GR_FROM_LIBRARY(Acosh, acoshf)
GR_FROM_LIBRARY(Atanh, atanhf)
GR_FROM_LIBRARY(Erfc, erfcf)
#undef GR_FROM_LIBRARY

// Highway's reduction is exact enough for moderate angles. No lane's result depends on another's.
HWY_INLINE hn::Mask<D> IsModerate(V angle) { return hn::Abs(angle) <= K(256); }
HWY_INLINE V Sin(V x) {
  const V near = Select(x == K(0), x, hn::Sin(kTag, x));
  return hn::AllTrue(kTag, IsModerate(x)) ? near : Select(IsModerate(x), near, AnySin(x));
}
HWY_INLINE V Cos(V x) {
  const V near = hn::Cos(kTag, x);
  return hn::AllTrue(kTag, IsModerate(x)) ? near : Select(IsModerate(x), near, AnyCos(x));
}

#define GR_FORMULA(name, operands, formula)                                        \
  struct name##Formula {                                                           \
    static constexpr Opcode kOpcode = Opcode::k##name;                             \
    static constexpr size_t kOperands = operands;                                  \
    static HWY_INLINE V Apply(V a, [[maybe_unused]] V b, [[maybe_unused]] V c,     \
                              [[maybe_unused]] V alpha, [[maybe_unused]] V beta) { \
      return formula;                                                              \
    }                                                                              \
  };
GR_NUMERIC_OPS(GR_FORMULA)
GR_FLOAT_OPS(GR_FORMULA)
#undef GR_FORMULA

// The last elements, fewer than a vector. The other lanes hold `padding`.
HWY_NOINLINE V LoadTail(const float* from, size_t count, float padding = 0) {
  return hn::LoadNOr(K(padding), kTag, from, count);
}
HWY_NOINLINE void StoreTail(V values, float* to, size_t count) {
  HWY_ALIGN float lanes[kLanes];
  hn::Store(values, kTag, lanes);
  for (size_t i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = lanes[i];
  }
}

constexpr size_t kTogether = 4;

// These are long chains of steps that each wait for the last. The processor looks only a few dozen
// instructions ahead, so several vectors go side by side, and the compiler interleaves them.
constexpr bool IsLongChain(Opcode opcode) {
  using enum Opcode;
  return std::ranges::count(std::array{kExp, kTanh, kErf, kSigmoid, kSwish, kGelu, kGeluGrad,
                                       kGeluTanh, kGeluTanhGrad},
                            opcode) > 0;
}

template <class Formula>
void Map(const float* a, const float* b, const float* c, float* out, size_t count, float alpha,
         float beta) {
  constexpr size_t kOperands = Formula::kOperands;
  size_t i = 0;
  if constexpr (IsLongChain(Formula::kOpcode)) {
    for (; i + kTogether * kLanes <= count; i += kTogether * kLanes) {
      V results[kTogether];
      HWY_UNROLL(4)
      for (size_t j = 0; j < kTogether; ++j) {
        const V x = hn::LoadU(kTag, a + i + j * kLanes);
        const V y = kOperands > 1 ? hn::LoadU(kTag, b + i + j * kLanes) : x;
        results[j] = Formula::Apply(x, y, x, K(alpha), K(beta));
      }
      HWY_UNROLL(4)
      for (size_t j = 0; j < kTogether; ++j) hn::StoreU(results[j], kTag, out + i + j * kLanes);
    }
  }
  for (; i + kLanes <= count; i += kLanes) {
    const V x = hn::LoadU(kTag, a + i);
    const V y = kOperands > 1 ? hn::LoadU(kTag, b + i) : x;
    const V z = kOperands > 2 ? hn::LoadU(kTag, c + i) : x;
    hn::StoreU(Formula::Apply(x, y, z, K(alpha), K(beta)), kTag, out + i);
  }
  if (const size_t left = count - i; left > 0) {
    // A masked load has to wait for the store before it, which would dominate a chain of scalars.
    const bool scalar = left == 1;
    const V x = scalar ? hn::Set(kTag, a[i]) : LoadTail(a + i, left);
    V y = x;
    V z = x;
    if (kOperands > 1) y = scalar ? hn::Set(kTag, b[i]) : LoadTail(b + i, left);
    if (kOperands > 2) z = scalar ? hn::Set(kTag, c[i]) : LoadTail(c + i, left);
    const V result = Formula::Apply(x, y, z, K(alpha), K(beta));
    if (!scalar) return StoreTail(result, out + i, left);
    out[i] = hn::GetLane(result);
  }
}

ElementFunction<float> FindMap(Opcode opcode) {
#define GR_CASE(name, operands, formula) \
  if (opcode == Opcode::k##name) return Map<name##Formula>;
  GR_NUMERIC_OPS(GR_CASE)
  GR_FLOAT_OPS(GR_CASE)
#undef GR_CASE
  return nullptr;
}

void Softmax(const float* in, float* out, size_t rows, size_t length, bool log) {
  const size_t whole = length / kLanes * kLanes;
  for (size_t row = 0; row < rows; ++row, in += length, out += length) {
    const V tail = whole < length ? LoadTail(in + whole, length - whole, -HUGE_VALF) : K(-HUGE_VAL);
    V top = tail;
    for (size_t i = 0; i < whole; i += kLanes) top = hn::Max(top, hn::LoadU(kTag, in + i));
    top = hn::MaxOfLanes(kTag, top);

    const V tail_power = Exp(tail - top);
    const auto [total] = SumEachVector<float, 1>(
        static_cast<std::int64_t>(length), [&](auto place, auto& sums) HWY_ATTR {
          if constexpr (std::is_same_v<decltype(place), Whole<D>>) {
            const V power = Exp(place.Load(in) - top);
            if (!log) place.Store(power, out);
            sums[0] += power;
          } else {
            sums[0] += tail_power;
          }
        });
    const V sum = K(total);

    const V factor = log ? Log(sum) : K(1) / sum;
    for (size_t i = 0; i < whole; i += kLanes) {
      const V result =
          log ? hn::LoadU(kTag, in + i) - top - factor : hn::LoadU(kTag, out + i) * factor;
      hn::StoreU(result, kTag, out + i);
    }
    if (whole < length)
      StoreTail(log ? tail - top - factor : tail_power * factor, out + whole, length - whole);
  }
}

std::int64_t Target() { return HWY_TARGET; }

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace greenroom::cpu {

HWY_EXPORT(FindMap);
HWY_EXPORT(Softmax);
HWY_EXPORT(Target);

template <>
ElementFunction<float> FindElementFunction<float>(Opcode opcode) {
  return HWY_DYNAMIC_DISPATCH(FindMap)(opcode);
}

void SoftmaxRows(const float* in, float* out, size_t rows, size_t length, bool log) {
  HWY_DYNAMIC_DISPATCH(Softmax)(in, out, rows, length, log);
}

std::string_view VectorTargetName() { return hwy::TargetName(HWY_DYNAMIC_DISPATCH(Target)()); }

}  // namespace greenroom::cpu
#endif
