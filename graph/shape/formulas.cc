// How Symbols builds formulas, each in one canonical form, so that sizes which different paths of a
// model compute are known to be equal.

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

#include "base/text.h"
#include "graph/shape/symbols.h"

namespace greenroom {
namespace {

using Kind = SizeExpr::Kind;
using Interval = std::pair<std::int64_t, std::int64_t>;

// A deeper formula becomes its hint, with a guard. That bounds the recursion over formulas.
constexpr int kDeepest = 200;
constexpr size_t kLongestText = 200;
constexpr Interval kAnything = {std::numeric_limits<std::int64_t>::min(),
                                std::numeric_limits<std::int64_t>::max()};

Interval BoundsOf(Dim dim) { return {LowestOf(dim), HighestOf(dim)}; }

Interval Corners(std::int64_t (*op)(std::int64_t, std::int64_t), Interval a, Interval b) {
  return std::minmax(
      {op(a.first, b.first), op(a.first, b.second), op(a.second, b.first), op(a.second, b.second)});
}

// An end that has saturated stays so.
Interval Plus(Interval a, Interval b) {
  const auto [least, most] = kAnything;
  return {a.first == least || b.first == least ? least : SaturatedSum(a.first, b.first),
          a.second == most || b.second == most ? most : SaturatedSum(a.second, b.second)};
}

std::pair<std::int64_t, std::int64_t> IdentityOf(Dim dim) {
  return {dim.is_fixed() ? -1 : std::int64_t{dim.expr()->id}, dim.is_fixed() ? dim.hint() : 0};
}

std::vector<Dim> Broadcasters(Dim dim) {
  return dim.expr()->kind == Kind::kBroadcast ? dim.expr()->operands : std::vector{dim};
}

}  // namespace

Dim Symbols::NewSymbol(std::string name, std::int64_t hint, std::int64_t lowest,
                       std::int64_t highest) {
  return symbols_.emplace_back(
      Add({.name = std::move(name), .hint = hint, .lowest = lowest, .highest = highest}));
}

Polynomial Symbols::TermsOf(Dim dim) {
  if (dim.is_fixed()) return dim.hint() == 0 ? Polynomial() : Polynomial{{{}, dim.hint()}};
  if (dim.expr()->kind == Kind::kPolynomial) return dim.expr()->terms;
  return {{Monomial{dim.expr()->id}, 1}};
}

Dim Symbols::FromTerms(Polynomial terms) {
  if (terms.empty()) return 0;
  if (const auto& [factors, coefficient] = *terms.begin(); terms.size() == 1) {
    if (factors.empty()) return coefficient;
    if (factors.size() == 1 && coefficient == 1) return Dim(&exprs_[factors[0]]);
  }
  if (const auto known = polynomials_.find(terms); known != polynomials_.end())
    return known->second;
  const Dim made = Add({.kind = Kind::kPolynomial, .terms = terms});
  return polynomials_[std::move(terms)] = made;
}

Dim Symbols::Atom(Kind kind, std::vector<Dim> operands) {
  if (kind != Kind::kQuotient && kind != Kind::kReal) std::ranges::sort(operands, {}, IdentityOf);
  std::pair key(kind, Dims());
  for (const Dim operand : operands)
    key.second.insert(key.second.end(), {IdentityOf(operand).first, IdentityOf(operand).second});
  if (const auto known = atoms_.find(key); known != atoms_.end()) return known->second;
  const Dim made = Add({.kind = kind, .operands = std::move(operands)});
  if (made.is_fixed() || made.expr()->depth < kDeepest) return atoms_[key] = made;
  Guard(made - made.hint(), Fact::kZero);
  return atoms_[key] = made.hint();
}

Dim Symbols::Add(SizeExpr expr) {
  expr.owner = this;
  expr.id = static_cast<std::uint32_t>(exprs_.size());
  if (expr.kind != Kind::kSymbol) {
    expr.hint = expr.Evaluate(hints_);
    FindBounds(expr);
    if (expr.lowest == expr.highest && expr.kind != Kind::kBroadcast) return expr.lowest;
  }
  for (const Dim operand : expr.operands) {
    if (!operand.is_fixed()) expr.depth = std::max(expr.depth, operand.expr()->depth + 1);
  }
  for (const auto& [factors, coefficient] : expr.terms) {
    for (const std::uint32_t id : factors) expr.depth = std::max(expr.depth, exprs_[id].depth);
  }
  hints_.push_back(expr.hint);
  return Dim(&exprs_.emplace_back(std::move(expr)));
}

void Symbols::FindBounds(SizeExpr& expr) const {
  const Interval a = expr.operands.empty() ? Interval() : BoundsOf(expr.operands[0]);
  const Interval b = expr.operands.empty() ? Interval() : BoundsOf(expr.operands[1]);
  Interval bounds = kAnything;
  if (expr.kind == Kind::kSum) bounds = Plus(a, b);
  if (expr.kind == Kind::kProduct) bounds = Corners(SaturatedProduct, a, b);
  if (expr.kind == Kind::kQuotient && b.first > 0) bounds = Corners(FlooredQuotient, a, b);
  if (expr.kind == Kind::kQuotient && b.first == 0 && a.first >= 0) bounds = {0, a.second};
  if (expr.kind == Kind::kMin) bounds = {std::min(a.first, b.first), std::min(a.second, b.second)};
  if (expr.kind == Kind::kMax) bounds = {std::max(a.first, b.first), std::max(a.second, b.second)};
  if (expr.kind == Kind::kBroadcast) {
    bounds = {1, 1};
    for (const Dim operand : expr.operands) {
      bounds = {LowestOf(operand) > 0 ? bounds.first : 0,
                std::max(bounds.second, HighestOf(operand))};
    }
  }
  if (expr.kind == Kind::kPolynomial) bounds = {0, 0};
  for (const auto& [factors, coefficient] : expr.terms) {
    Interval term = {coefficient, coefficient};
    for (const std::uint32_t id : factors)
      term = Corners(SaturatedProduct, term, {exprs_[id].lowest, exprs_[id].highest});
    bounds = Plus(bounds, term);
  }
  std::tie(expr.lowest, expr.highest) = bounds;
}

Dim Symbols::Sum(Dim a, Dim b) {
  std::optional<Polynomial> sum = SumOf(TermsOf(a), TermsOf(b));
  return sum ? FromTerms(*std::move(sum)) : Atom(Kind::kSum, {a, b});
}

Dim Symbols::Product(Dim a, Dim b) {
  if (a.is_fixed() && a.hint() == 1) return b;
  if (b.is_fixed() && b.hint() == 1) return a;
  std::optional<Polynomial> product = ProductOf(TermsOf(a), TermsOf(b));
  return product ? FromTerms(*std::move(product)) : Atom(Kind::kProduct, {a, b});
}

std::optional<Dim> Symbols::ExactQuotient(Dim a, Dim b) {
  std::optional<Polynomial> exact = ExactQuotientOf(TermsOf(Simplified(a)), TermsOf(Simplified(b)));
  return exact ? std::optional(FromTerms(*std::move(exact))) : std::nullopt;
}

// By a number d: (d q + r) / d is q + r / d, and (x / c + k) / d is (x + c k) / (c d).
Dim Symbols::Quotient(Dim a, Dim b) {
  if (const std::optional<Dim> exact = ExactQuotient(a, b)) return *exact;
  a = Simplified(a);
  b = Simplified(b);
  if (a.is_fixed() && b.is_fixed()) return a / b;
  if (!b.is_fixed() || b.hint() <= 0) return Atom(Kind::kQuotient, {a, b});
  std::int64_t divisor = b.hint();
  std::int64_t common = divisor;
  Polynomial whole;
  Polynomial rest;
  for (const auto& [factors, coefficient] : TermsOf(a)) {
    const std::int64_t left = coefficient % divisor + (coefficient % divisor < 0 ? divisor : 0);
    if (coefficient != left) whole[factors] = FlooredQuotient(coefficient, divisor);
    if (left != 0) rest[factors] = left;
    if (!factors.empty()) common = std::gcd(common, left);
  }
  divisor /= common;
  for (auto& [factors, coefficient] : rest) coefficient /= common;
  const auto constant = rest.extract(Monomial());
  const std::int64_t shift = constant ? constant.mapped() : 0;
  const Dim open = FromTerms(std::move(rest));
  if (open.is_fixed()) return FromTerms(std::move(whole)) + (open + shift) / divisor;
  const std::vector<Dim>& inner = open.expr()->operands;
  constexpr std::int64_t kSmall = std::int64_t{1} << 30;
  const bool nests = open.expr()->kind == Kind::kQuotient && inner[1].is_fixed() && inner[1] > 0 &&
                     inner[1] < kSmall && divisor < kSmall;
  return FromTerms(std::move(whole)) + (nests ? (inner[0] + inner[1] * shift) / (inner[1] * divisor)
                                              : Atom(Kind::kQuotient, {open + shift, divisor}));
}

// Sizes that derive from one symbol, such as the two sides of a skip connection, are taken to stay
// as the hints have them. That keeps the formulas after them simple.
std::optional<Dim> Symbols::Broadcast(Dim a, Dim b) {
  if (a.is_fixed() && b.is_fixed()) return std::nullopt;
  if (a.is_fixed() || b.is_fixed()) {
    const auto [size, open] = a.is_fixed() ? std::pair(a, b) : std::pair(b, a);
    return size >= 0 && (open - size) * (open - 1) == 0 ? std::optional(size) : std::nullopt;
  }
  const std::set<std::uint32_t> ours = AtomsUnder(a);
  const bool related =
      a.expr()->kind != Kind::kBroadcast && b.expr()->kind != Kind::kBroadcast &&
      std::ranges::any_of(AtomsUnder(b), [&](auto id) { return ours.contains(id); });
  if (related || a < 0 || b < 0) {
    if (a == b || b == 1) return a;
    return a == 1 ? std::optional(b) : std::nullopt;
  }
  std::vector<Dim> all;
  std::ranges::set_union(Broadcasters(a), Broadcasters(b), std::back_inserter(all), {}, IdentityOf,
                         IdentityOf);
  const Dim joined = Atom(Kind::kBroadcast, std::move(all));
  if (joined.hint() < 0) return std::nullopt;
  Guard(joined, Fact::kNatural);
  return Simplified(joined);
}

Dim Symbols::Simplified(Dim dim) {
  if (dim.is_fixed() || replacements_.empty()) return dim;
  const std::uint32_t id = dim.expr()->id;
  if (const auto known = simplest_.find(id);
      known != simplest_.end() && known->second.replacements == replacements_.size())
    return known->second.dim;
  // Rebuilding may ask for it again.
  simplest_[id] = {replacements_.size(), dim};
  const auto replaced = replacements_.find(id);
  Dim simple = replaced != replacements_.end() ? replaced->second : Rebuilt(*dim.expr());
  if (simple.expr() != dim.expr()) simple = Simplified(simple);
  simplest_[id] = {replacements_.size(), simple};
  return simple;
}

Dim Symbols::Rebuilt(const SizeExpr& expr) {
  std::vector<Dim> operands = expr.operands;
  for (Dim& operand : operands) operand = Simplified(operand);
  if (expr.kind == Kind::kPolynomial) {
    Dim sum = 0;
    for (const auto& [factors, coefficient] : expr.terms) {
      Dim term = coefficient;
      for (const std::uint32_t id : factors) term *= Simplified(Dim(&exprs_[id]));
      sum += term;
    }
    return sum;
  }
  if (std::ranges::equal(operands, expr.operands, {}, IdentityOf, IdentityOf)) return Dim(&expr);
  // clang-format off
  switch (expr.kind) {
    case Kind::kSum: return operands[0] + operands[1];
    case Kind::kProduct: return operands[0] * operands[1];
    case Kind::kQuotient: return operands[0] / operands[1];
    case Kind::kMin: return Min(operands[0], operands[1]);
    case Kind::kMax: return Max(operands[0], operands[1]);
    case Kind::kReal: return Real(static_cast<RealOp>(operands[2].hint()), operands[0], operands[1]);
    default: break;
  }
  // clang-format on
  std::vector<Dim> open;
  for (const Dim operand : operands) {
    if (operand.is_fixed() && operand.hint() != 1) return operand;
    if (!operand.is_fixed()) std::ranges::copy(Broadcasters(operand), std::back_inserter(open));
  }
  std::ranges::sort(open, {}, IdentityOf);
  open.erase(std::ranges::unique(open, {}, IdentityOf).begin(), open.end());
  if (open.size() < 2) return open.empty() ? 1 : open[0];
  return Atom(Kind::kBroadcast, std::move(open));
}

std::set<std::uint32_t> Symbols::AtomsUnder(Dim dim) const {
  std::set<std::uint32_t> found;
  for (std::vector<Dim> left = {dim}; !left.empty();) {
    const Polynomial terms = TermsOf(left.back());
    left.pop_back();
    for (const auto& [factors, coefficient] : terms) {
      for (const std::uint32_t id : factors) {
        if (found.insert(id).second)
          std::ranges::copy(exprs_[id].operands, std::back_inserter(left));
      }
    }
  }
  return found;
}

std::string Symbols::ToString(Dim dim) const {
  std::string text;
  Print(dim, text);
  return text;
}

void Symbols::Print(Dim dim, std::string& text) const {
  static constexpr std::string_view kNames[] = {"",    "",    "add",       "mul", "div",
                                                "min", "max", "broadcast", "real"};
  if (dim.is_fixed() || text.size() > kLongestText) {
    text += dim.is_fixed() ? std::to_string(dim.hint()) : "...";
    return;
  }
  const SizeExpr& expr = *dim.expr();
  text += expr.name;
  text += kNames[static_cast<size_t>(expr.kind)];
  for (const Dim& operand : expr.operands) {
    text += &operand == expr.operands.data() ? "(" : ", ";
    Print(operand, text);
  }
  if (!expr.operands.empty()) text += ')';
  bool first = true;
  for (const auto& [factors, coefficient] : expr.terms | std::views::reverse) {
    if (!std::exchange(first, false)) text += " + ";
    if (coefficient != 1 || factors.empty()) text += std::to_string(coefficient);
    for (const std::uint32_t& id : factors) {
      if (coefficient != 1 || &id != factors.data()) text += '*';
      Print(Dim(&exprs_[id]), text);
    }
  }
}

}  // namespace greenroom
