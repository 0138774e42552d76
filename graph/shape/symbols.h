#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "graph/shape/dim.h"
#include "graph/shape/size_expr.h"

namespace greenroom {

// The value of each formula of a Symbols, in one run.
class SizeValues {
 public:
  SizeValues() = default;
  explicit SizeValues(std::vector<std::int64_t> values) : values_(std::move(values)) {}

  std::int64_t operator()(Dim dim) const {
    return dim.is_fixed() ? dim.hint() : values_[dim.expr()->id];
  }
  Dims operator()(const Shape& shape) const;
  TensorType operator()(const SymbolicType& type) const { return {type.dtype, (*this)(type.dims)}; }
  Layout operator()(const SymbolicLayout& layout) const {
    return {(*this)(layout.dims), (*this)(layout.strides), (*this)(layout.offset)};
  }

 private:
  std::vector<std::int64_t> values_;
};

// The open sizes of one compilation: their symbols, their formulas and the guards on them. Only
// that compilation may make or compare them. Afterwards any thread may call the const functions.
class Symbols {
 public:
  Symbols() = default;
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  // Symbols are numbered in the order of these calls.
  Dim NewSymbol(std::string name, std::int64_t hint, std::int64_t lowest, std::int64_t highest);
  std::span<const Dim> symbols() const { return symbols_; }
  Dim At(std::uint32_t id) const { return Dim(&exprs_[id]); }

  // Nothing if a symbol is outside its bounds or a guard fails.
  std::optional<SizeValues> Evaluate(const Dims& symbols) const;
  // Gives the symbols that guards have tied to others the values that follow from those, whatever
  // their own bounds. Nothing if a guard fails.
  std::optional<SizeValues> EvaluateTied(Dims& symbols);
  // `values` must have passed the guards.
  void SetHints(const SizeValues& values);

  // In the symbols' names. A long formula is cut short.
  std::string ToString(Dim dim) const;
  std::vector<std::string> DescribeGuards() const;

  // For Dim's own functions.
  Dim Sum(Dim a, Dim b);
  Dim Product(Dim a, Dim b);
  Dim Quotient(Dim a, Dim b);
  std::optional<Dim> ExactQuotient(Dim a, Dim b);
  std::optional<Dim> Broadcast(Dim a, Dim b);
  Dim Atom(SizeExpr::Kind kind, std::vector<Dim> operands);
  Dim Simplified(Dim dim);
  bool KnowsZero(Dim dim);
  bool KnowsNatural(Dim dim);
  bool DecideZero(Dim dim);
  bool DecideNatural(Dim dim);

 private:
  enum class Fact : std::uint8_t { kZero, kNotZero, kNatural };
  struct Simplest {
    size_t replacements;  // How many there were when it was found.
    Dim dim;
  };

  // In formulas.cc.
  static Polynomial TermsOf(Dim dim);
  Dim FromTerms(Polynomial terms);
  Dim Add(SizeExpr expr);
  void FindBounds(SizeExpr& expr) const;
  Dim Rebuilt(const SizeExpr& expr);
  // The atoms that `dim` is made of, at any depth.
  std::set<std::uint32_t> AtomsUnder(Dim dim) const;
  void Print(Dim dim, std::string& text) const;

  void Guard(Dim dim, Fact fact);
  // Lets one atom of `zero` stand for what the others make it.
  void Solve(Dim zero);
  std::vector<std::int64_t> ValuesAt(const Dims& symbols) const;
  bool PassesGuards(const std::vector<std::int64_t>& values) const;

  std::deque<SizeExpr> exprs_;
  std::vector<std::int64_t> hints_;
  std::vector<Dim> symbols_;
  std::map<Polynomial, Dim> polynomials_;
  std::map<std::pair<SizeExpr::Kind, Dims>, Dim> atoms_;
  std::set<std::pair<std::uint32_t, Fact>> guards_;
  std::map<std::uint32_t, Dim> replacements_;
  std::map<std::uint32_t, Simplest> simplest_;
};

}  // namespace greenroom
