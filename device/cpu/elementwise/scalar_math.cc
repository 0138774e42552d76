// The elementwise formulas for float64 and for integers, one element at a time.

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <type_traits>

#include "device/cpu/elementwise/element_functions.h"
#include "graph/tensor/element.h"

namespace greenroom::cpu {
namespace {

// An integer whose arithmetic is defined for all operands: it wraps, and dividing by zero, which
// the kernel refuses beforehand, would give 0.
template <class T>
struct Wrapping {
  T value;

  static Wrapping Of(std::uint64_t bits) { return {static_cast<T>(bits)}; }
  std::uint64_t bits() const { return static_cast<std::uint64_t>(value); }
  bool negative() const { return std::is_signed_v<T> && (bits() >> 63) != 0; }
  bool minus_one() const { return negative() && ~bits() == 0; }

  friend auto operator<=>(Wrapping, Wrapping) = default;
  friend Wrapping operator+(Wrapping a, Wrapping b) { return Of(a.bits() + b.bits()); }
  friend Wrapping operator-(Wrapping a, Wrapping b) { return Of(a.bits() - b.bits()); }
  friend Wrapping operator*(Wrapping a, Wrapping b) { return Of(a.bits() * b.bits()); }
  friend Wrapping operator&(Wrapping a, Wrapping b) { return Of(a.bits() & b.bits()); }
  friend Wrapping operator|(Wrapping a, Wrapping b) { return Of(a.bits() | b.bits()); }
  friend Wrapping operator^(Wrapping a, Wrapping b) { return Of(a.bits() ^ b.bits()); }
  friend Wrapping operator/(Wrapping a, Wrapping b) {
    return b.value == 0 || b.minus_one() ? a * b : Wrapping{a.value / b.value};
  }
  friend Wrapping Neg(Wrapping a) { return Of(0 - a.bits()); }
  friend Wrapping Abs(Wrapping a) { return a.negative() ? Neg(a) : a; }
  friend Wrapping Remainder(Wrapping a, Wrapping b) { return b.value == 0 ? b : a - a / b * b; }
  friend Wrapping FlooredRemainder(Wrapping a, Wrapping b) {
    const Wrapping rest = Remainder(a, b);
    return rest.value != 0 && rest.negative() != b.negative() ? rest + b : rest;
  }
  friend Wrapping Pow(Wrapping base, Wrapping exponent) {
    if (exponent.negative() && Abs(base).value != 1) return {0};
    Wrapping result{1};
    for (std::uint64_t left = exponent.bits(); left != 0; left >>= 1, base = base * base) {
      if ((left & 1) != 0) result = result * base;
    }
    return result;
  }
};

template <class V>
V Select(bool condition, V then, V otherwise) {
  return condition ? then : otherwise;
}

double Neg(double x) { return -x; }
double Abs(double x) { return std::abs(x); }
double Pow(double x, double y) { return std::pow(x, y); }
double Remainder(double x, double y) { return std::fmod(x, y); }
double Sqrt(double x) { return std::sqrt(x); }
double Exp(double x) { return std::exp(x); }
double Log(double x) { return std::log(x); }
double Log1p(double x) { return std::log1p(x); }
double Erf(double x) { return std::erf(x); }
double Tanh(double x) { return std::tanh(x); }
double Sin(double x) { return std::sin(x); }
double Cos(double x) { return std::cos(x); }
double Tan(double x) { return std::tan(x); }
double Asin(double x) { return std::asin(x); }
double Acos(double x) { return std::acos(x); }
double Atan(double x) { return std::atan(x); }
double Sinh(double x) { return std::sinh(x); }
double Cosh(double x) { return std::cosh(x); }
double Asinh(double x) { return std::asinh(x); }
double Acosh(double x) { return std::acosh(x); }
double Atanh(double x) { return std::atanh(x); }
double Expm1(double x) { return std::expm1(x); }
double Erfc(double x) { return std::erfc(x); }
double Trunc(double x) { return std::trunc(x); }
double Atan2(double y, double x) { return std::atan2(y, x); }
double Floor(double x) { return std::floor(x); }
double Ceil(double x) { return std::ceil(x); }
double Round(double x) { return std::nearbyint(x); }
double RoundToBFloat16(double x) { return Convert<double>(Convert<BFloat16>(x)); }
double Saturate(double x) { return std::clamp(x, 0.0, 1.0); }

template <class T>
struct Scalars {
  using V = std::conditional_t<std::is_integral_v<T>, Wrapping<T>, T>;

  template <class Number>
  static V K(Number constant) {
    return V{static_cast<T>(constant)};
  }

  template <size_t kOperands, class Formula>
  static void Map(const T* a, const T* b, const T* c, T* out, size_t count, float alpha,
                  float beta) {
    for (size_t i = 0; i < count; ++i) {
      const V result = Formula()(V{a[i]}, V{(kOperands > 1 ? b : a)[i]},
                                 V{(kOperands > 2 ? c : a)[i]}, alpha, beta);
      out[i] = std::bit_cast<T>(result);
    }
  }

  static ElementFunction<T> Find(Opcode opcode) {
#define GR_CASE(name, operands, formula)                                          \
  if (opcode == Opcode::k##name) {                                                \
    const auto apply = [](V a, [[maybe_unused]] V b, [[maybe_unused]] V c,        \
                          [[maybe_unused]] double alpha,                          \
                          [[maybe_unused]] double beta) -> V { return formula; }; \
    return Map<operands, decltype(apply)>;                                        \
  }
    GR_NUMERIC_OPS(GR_CASE)
    if constexpr (std::is_integral_v<T>) {
      GR_INTEGER_OPS(GR_CASE)
    } else {
      GR_FLOAT_OPS(GR_CASE)
    }
#undef GR_CASE
    return nullptr;
  }
};

}  // namespace

template <class T>
ElementFunction<T> FindElementFunction(Opcode opcode) {
  return Scalars<T>::Find(opcode);
}

template ElementFunction<double> FindElementFunction(Opcode);
template ElementFunction<std::int64_t> FindElementFunction(Opcode);
template ElementFunction<std::uint64_t> FindElementFunction(Opcode);

}  // namespace greenroom::cpu
