// The formulas behind open sizes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/shape/dim.h"

namespace greenroom {

class Symbols;

// Products of atoms, as their ascending ids, with their coefficients. None of those is 0.
using Monomial = std::vector<std::uint32_t>;
using Polynomial = std::map<Monomial, std::int64_t>;

// A polynomial, or an atom of one. Equal formulas are one object, whose operands have lower ids.
struct SizeExpr {
  enum class Kind : std::uint8_t {
    kSymbol,
    kPolynomial,
    kSum,  // These two are for what is too large to multiply out.
    kProduct,
    kQuotient,
    kMin,
    kMax,
    kBroadcast,  // The size that its operands broadcast to, or -1.
    kReal,       // Its last operand is a RealOp.
  };

  Symbols* owner = nullptr;
  std::uint32_t id = 0;
  Kind kind = Kind::kSymbol;
  std::string name;
  Polynomial terms;
  std::vector<Dim> operands;

  int depth = 0;
  std::int64_t hint = 0;
  std::int64_t lowest = 0;
  std::int64_t highest = 0;

  // Unless it is a symbol: its value, given those of the formulas before it.
  std::int64_t Evaluate(std::span<const std::int64_t> values) const;
};

inline std::int64_t LowestOf(Dim dim) { return dim.is_fixed() ? dim.hint() : dim.expr()->lowest; }
inline std::int64_t HighestOf(Dim dim) { return dim.is_fixed() ? dim.hint() : dim.expr()->highest; }

std::int64_t SaturatedSum(std::int64_t a, std::int64_t b);
std::int64_t SaturatedProduct(std::int64_t a, std::int64_t b);
std::int64_t FlooredQuotient(std::int64_t a, std::int64_t b);  // 0 if `b` is.
std::int64_t RealResult(RealOp op, std::int64_t a, std::int64_t b);

// These give nothing if a coefficient would overflow or the result would be very long, and the last
// if it leaves a remainder.
std::optional<Polynomial> SumOf(Polynomial a, const Polynomial& b);
std::optional<Polynomial> ProductOf(const Polynomial& a, const Polynomial& b);
std::optional<Polynomial> ExactQuotientOf(Polynomial a, const Polynomial& b);

}  // namespace greenroom
