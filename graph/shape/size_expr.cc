#include "graph/shape/size_expr.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "graph/tensor/element.h"

namespace greenroom {
namespace {

constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();
constexpr size_t kMostTerms = 64;
constexpr size_t kHighestDegree = 16;

bool AddTerm(Polynomial& to, const Monomial& factors, std::int64_t coefficient) {
  const auto term = to.try_emplace(factors).first;
  if (__builtin_add_overflow(term->second, coefficient, &term->second)) return false;
  const bool can_be_negated = term->second != kLeast;
  if (term->second == 0) to.erase(term);
  return can_be_negated && to.size() <= kMostTerms && factors.size() <= kHighestDegree;
}

// The first in an order that multiplication keeps.
const Polynomial::value_type& Leading(const Polynomial& p) {
  return *std::ranges::max_element(p, {}, [](const auto& term) { return term.first.size(); });
}

}  // namespace

std::int64_t SaturatedSum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? kLeast : kMost;
}

std::int64_t SaturatedProduct(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? kLeast : kMost;
}

std::int64_t FlooredQuotient(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return SaturatedProduct(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::int64_t RealResult(RealOp op, std::int64_t a, std::int64_t b) {
  const auto x = std::bit_cast<double>(a);
  const auto y = std::bit_cast<double>(b);
  const auto bits = [](double value) { return std::bit_cast<std::int64_t>(value); };
  // clang-format off
  switch (op) {
    case RealOp::kFromInteger: return bits(static_cast<double>(a));
    case RealOp::kToInteger: return Convert<std::int64_t>(x);
    case RealOp::kToFloat32: return bits(static_cast<float>(x));
    case RealOp::kFloor: return bits(std::floor(x));
    case RealOp::kCeil: return bits(std::ceil(x));
    case RealOp::kSqrt: return bits(std::sqrt(x));
    case RealOp::kAdd: return bits(x + y);
    case RealOp::kSub: return bits(x - y);
    case RealOp::kMul: return bits(x * y);
    case RealOp::kDiv: break;
  }
  // clang-format on
  return bits(x / y);
}

std::int64_t SizeExpr::Evaluate(std::span<const std::int64_t> values) const {
  const auto at = [&](size_t i) {
    return operands[i].is_fixed() ? operands[i].hint() : values[operands[i].expr()->id];
  };
  // clang-format off
  switch (kind) {
    case Kind::kSum: return SaturatedSum(at(0), at(1));
    case Kind::kProduct: return SaturatedProduct(at(0), at(1));
    case Kind::kQuotient: return FlooredQuotient(at(0), at(1));
    case Kind::kMin: return std::min(at(0), at(1));
    case Kind::kMax: return std::max(at(0), at(1));
    case Kind::kReal: return RealResult(static_cast<RealOp>(at(2)), at(0), at(1));
    default: break;
  }
  // clang-format on
  std::int64_t result = kind == Kind::kBroadcast ? 1 : 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (result == 1) result = at(i);
    if (at(i) != result && at(i) != 1) return -1;
  }
  for (const auto& [factors, coefficient] : terms) {
    std::int64_t term = coefficient;
    for (const std::uint32_t factor : factors) term = SaturatedProduct(term, values[factor]);
    result = SaturatedSum(result, term);
  }
  return result;
}

std::optional<Polynomial> SumOf(Polynomial a, const Polynomial& b) {
  for (const auto& [factors, coefficient] : b) {
    if (!AddTerm(a, factors, coefficient)) return std::nullopt;
  }
  return a;
}

std::optional<Polynomial> ProductOf(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, x] : a) {
    for (const auto& [right, y] : b) {
      Monomial factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      std::int64_t coefficient = 0;
      if (__builtin_mul_overflow(x, y, &coefficient) || !AddTerm(product, factors, coefficient))
        return std::nullopt;
    }
  }
  return product;
}

std::optional<Polynomial> ExactQuotientOf(Polynomial a, const Polynomial& b) {
  if (b.empty()) return std::nullopt;
  const auto& [divisor, scale] = Leading(b);
  Polynomial quotient;
  while (!a.empty()) {
    const auto& [factors, coefficient] = Leading(a);
    if (coefficient == kLeast || coefficient % scale != 0 ||
        !std::ranges::includes(factors, divisor))
      return std::nullopt;
    Monomial rest;
    std::ranges::set_difference(factors, divisor, std::back_inserter(rest));
    if (!AddTerm(quotient, rest, coefficient / scale)) return std::nullopt;
    std::optional<Polynomial> left = ProductOf({{rest, -(coefficient / scale)}}, b);
    if (left) left = SumOf(std::move(a), *left);
    if (!left) return std::nullopt;
    a = *std::move(left);
  }
  return quotient;
}

}  // namespace greenroom
