// The formulas of graph/kernel_ops/elementwise_math.h, for one element of each compute type.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "device/cuda/device_code/vectors.cuh"
#include "graph/kernel_ops/elementwise_math.h"

namespace greenroom::cuda::on_device {

template <class V>
__device__ __forceinline__ V Select(bool condition, V then, V otherwise) {
  return condition ? then : otherwise;
}

#define GR_MATH_FUNCTION(name, function)                                    \
  __device__ __forceinline__ float name(float x) { return function##f(x); } \
  __device__ __forceinline__ double name(double x) { return function(x); }
GR_MATH_FUNCTION(Abs, fabs)
GR_MATH_FUNCTION(Sqrt, sqrt)
GR_MATH_FUNCTION(Exp, exp)
GR_MATH_FUNCTION(Log, log)
GR_MATH_FUNCTION(Log1p, log1p)
GR_MATH_FUNCTION(Erf, erf)
GR_MATH_FUNCTION(Tanh, tanh)
GR_MATH_FUNCTION(Sin, sin)
GR_MATH_FUNCTION(Cos, cos)
GR_MATH_FUNCTION(Tan, tan)
GR_MATH_FUNCTION(Asin, asin)
GR_MATH_FUNCTION(Acos, acos)
GR_MATH_FUNCTION(Atan, atan)
GR_MATH_FUNCTION(Sinh, sinh)
GR_MATH_FUNCTION(Cosh, cosh)
GR_MATH_FUNCTION(Asinh, asinh)
GR_MATH_FUNCTION(Acosh, acosh)
GR_MATH_FUNCTION(Atanh, atanh)
GR_MATH_FUNCTION(Expm1, expm1)
GR_MATH_FUNCTION(Erfc, erfc)
GR_MATH_FUNCTION(Trunc, trunc)
GR_MATH_FUNCTION(Floor, floor)
GR_MATH_FUNCTION(Ceil, ceil)
GR_MATH_FUNCTION(Round, rint)
#undef GR_MATH_FUNCTION

__device__ __forceinline__ float Neg(float x) { return -x; }
__device__ __forceinline__ double Neg(double x) { return -x; }
__device__ __forceinline__ float Pow(float x, float y) { return powf(x, y); }
__device__ __forceinline__ double Pow(double x, double y) { return pow(x, y); }
__device__ __forceinline__ float Atan2(float y, float x) { return atan2f(y, x); }
__device__ __forceinline__ double Atan2(double y, double x) { return atan2(y, x); }
__device__ __forceinline__ float Remainder(float x, float y) { return fmodf(x, y); }
__device__ __forceinline__ double Remainder(double x, double y) { return fmod(x, y); }

template <class T>
__device__ __forceinline__ T RoundToBFloat16(T x) {
  return BFloat16BitsToFloat(FloatToBFloat16Bits(static_cast<float>(x)));
}

template <class T>
__device__ __forceinline__ T Saturate(T x) {
  return Select(x < 0, T{0}, Select(x > 1, T{1}, x));
}

// A 64-bit integer on which nothing is undefined: it wraps, and a division by zero gives 0.
template <bool kSigned>
struct Integer {
  std::uint64_t bits;

  __device__ __forceinline__ bool negative() const { return kSigned && (bits >> 63) != 0; }
  // Maps the order of the numbers onto that of unsigned ones.
  __device__ __forceinline__ std::uint64_t rank() const {
    return kSigned ? bits ^ (std::uint64_t{1} << 63) : bits;
  }

#define GR_ARITHMETIC(op)                                                       \
  friend __device__ __forceinline__ Integer operator op(Integer a, Integer b) { \
    return {a.bits op b.bits};                                                  \
  }
#define GR_COMPARISON(op)                                                    \
  friend __device__ __forceinline__ bool operator op(Integer a, Integer b) { \
    return a.rank() op b.rank();                                             \
  }
  // clang-format off
  GR_ARITHMETIC(+) GR_ARITHMETIC(-) GR_ARITHMETIC(*)
  GR_ARITHMETIC(&) GR_ARITHMETIC(|) GR_ARITHMETIC(^)
  GR_COMPARISON(==) GR_COMPARISON(<) GR_COMPARISON(<=) GR_COMPARISON(>) GR_COMPARISON(>=)
  // clang-format on
#undef GR_ARITHMETIC
#undef GR_COMPARISON
};

template <bool kSigned>
__device__ __forceinline__ Integer<kSigned> Neg(Integer<kSigned> a) {
  return {0 - a.bits};
}

template <bool kSigned>
__device__ __forceinline__ Integer<kSigned> Abs(Integer<kSigned> a) {
  return a.negative() ? Neg(a) : a;
}

template <bool kSigned>
__device__ __forceinline__ Integer<kSigned> operator/(Integer<kSigned> a, Integer<kSigned> b) {
  if (b.bits == 0) return b;
  const Integer<kSigned> magnitude{Abs(a).bits / Abs(b).bits};
  return a.negative() != b.negative() ? Neg(magnitude) : magnitude;
}

template <bool kSigned>
__device__ __forceinline__ Integer<kSigned> Remainder(Integer<kSigned> a, Integer<kSigned> b) {
  return b.bits == 0 ? b : a - a / b * b;
}

template <bool kSigned>
__device__ __forceinline__ Integer<kSigned> FlooredRemainder(Integer<kSigned> a,
                                                             Integer<kSigned> b) {
  const Integer<kSigned> truncated = Remainder(a, b);
  return truncated.bits == 0 || truncated.negative() == b.negative() ? truncated : truncated + b;
}

template <bool kSigned>
__device__ __forceinline__ Integer<kSigned> Pow(Integer<kSigned> base, Integer<kSigned> exponent) {
  // Only 1 and -1 have a reciprocal that does not truncate to zero.
  std::uint64_t power = exponent.negative() && Abs(base).bits != 1 ? 0 : 1;
  for (; exponent.bits != 0; exponent.bits /= 2) {
    if (exponent.bits % 2 != 0) power *= base.bits;
    base.bits *= base.bits;
  }
  return {power};
}

// Formulas<T>::OfAdd(a, b) and so on. Only those that have a meaning for T may be called.
template <class T>
struct Formulas {
  using V = std::conditional_t<std::is_integral_v<T>, Integer<std::is_signed_v<T>>, T>;

  template <class Number>
  static __device__ __forceinline__ V K(Number constant) {
    return BitCast<V>(static_cast<T>(constant));
  }

#define GR_FORMULA(name, operands, formula)                                        \
  static __device__ __forceinline__ T Of##name(T first, T second = 0, T third = 0, \
                                               [[maybe_unused]] T alpha = 0,       \
                                               [[maybe_unused]] T beta = 0) {      \
    [[maybe_unused]] const V a = K(first), b = K(second), c = K(third);            \
    return BitCast<T>(formula);                                                    \
  }
  GR_ELEMENTWISE_OPS(GR_FORMULA)
#undef GR_FORMULA
};

// `opcode` is kAdd, kMul, kMax or kMin.
template <class T>
__device__ __forceinline__ T Combine(Opcode opcode, T a, T b) {
  if (opcode == Opcode::kAdd) return Formulas<T>::OfAdd(a, b);
  if (opcode == Opcode::kMul) return Formulas<T>::OfMul(a, b);
  return opcode == Opcode::kMax ? Formulas<T>::OfMax(a, b) : Formulas<T>::OfMin(a, b);
}

}  // namespace greenroom::cuda::on_device
