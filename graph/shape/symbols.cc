// How Symbols answers comparisons, and checks a run against the guards that those leave.

#include "graph/shape/symbols.h"

#include <algorithm>
#include <ranges>

namespace greenroom {

Dims SizeValues::operator()(const Shape& shape) const {
  Dims dims(shape.size());
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = (*this)(shape[i]);
  return dims;
}

void Symbols::Guard(Dim dim, Fact fact) {
  if (!dim.is_fixed()) guards_.emplace(dim.expr()->id, fact);
}

bool Symbols::KnowsZero(Dim dim) {
  dim = Simplified(dim);
  if (dim.is_fixed()) return dim.hint() == 0;
  const Dim opposite = -dim;
  return guards_.contains({dim.expr()->id, Fact::kZero}) ||
         (!opposite.is_fixed() && guards_.contains({opposite.expr()->id, Fact::kZero}));
}

bool Symbols::KnowsNatural(Dim dim) {
  if (LowestOf(dim) >= 0) return true;
  dim = Simplified(dim);
  return LowestOf(dim) >= 0 ||
         (!dim.is_fixed() && guards_.contains({dim.expr()->id, Fact::kNatural}));
}

bool Symbols::DecideZero(Dim dim) {
  dim = Simplified(dim);
  if (dim.is_fixed() || LowestOf(dim) > 0 || HighestOf(dim) < 0) return dim.hint() == 0;
  Guard(dim, dim.hint() == 0 ? Fact::kZero : Fact::kNotZero);
  if (dim.hint() == 0) Solve(dim);
  return dim.hint() == 0;
}

bool Symbols::DecideNatural(Dim dim) {
  dim = Simplified(dim);
  const bool holds = dim.hint() >= 0;
  const Dim natural = holds ? dim : -dim - 1;
  if (LowestOf(natural) < 0) Guard(natural, Fact::kNatural);
  return holds;
}

// The latest atom goes, or rather one that is the sum of the others, whose bounds are then useful.
void Symbols::Solve(Dim zero) {
  std::optional<std::pair<std::uint32_t, Dim>> solution;
  for (const auto& [factors, coefficient] : TermsOf(zero) | std::views::reverse) {
    if (factors.size() != 1 || replacements_.contains(factors[0])) continue;
    const std::optional<Dim> value =
        KnownQuotient(Dim(&exprs_[factors[0]]) * coefficient - zero, coefficient);
    if (!value || AtomsUnder(*value).contains(factors[0])) continue;
    if (!solution || (LowestOf(solution->second) < 0 && LowestOf(*value) >= 0))
      solution.emplace(factors[0], *value);
  }
  if (solution) replacements_.insert(*solution);
}

std::vector<std::int64_t> Symbols::ValuesAt(const Dims& symbols) const {
  std::vector<std::int64_t> values;
  values.reserve(exprs_.size());
  auto next = symbols.begin();
  for (const SizeExpr& expr : exprs_)
    values.push_back(expr.kind == SizeExpr::Kind::kSymbol ? *next++ : expr.Evaluate(values));
  return values;
}

bool Symbols::PassesGuards(const std::vector<std::int64_t>& values) const {
  return std::ranges::all_of(guards_, [&](const auto& guard) {
    const std::int64_t value = values[guard.first];
    return guard.second == Fact::kNatural ? value >= 0
                                          : (value == 0) == (guard.second == Fact::kZero);
  });
}

std::optional<SizeValues> Symbols::Evaluate(const Dims& symbols) const {
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i] < LowestOf(symbols_[i]) || symbols[i] > HighestOf(symbols_[i]))
      return std::nullopt;
  }
  std::vector<std::int64_t> values = ValuesAt(symbols);
  return PassesGuards(values) ? std::optional(SizeValues(std::move(values))) : std::nullopt;
}

std::optional<SizeValues> Symbols::EvaluateTied(Dims& symbols) {
  Shape tied;
  for (const Dim symbol : symbols_) tied.push_back(Simplified(symbol));
  symbols = SizeValues(ValuesAt(symbols))(tied);
  std::vector<std::int64_t> values = ValuesAt(symbols);
  return PassesGuards(values) ? std::optional(SizeValues(std::move(values))) : std::nullopt;
}

void Symbols::SetHints(const SizeValues& values) {
  Dims symbols;
  for (const Dim symbol : symbols_) symbols.push_back(values(symbol));
  hints_ = ValuesAt(symbols);
  for (SizeExpr& expr : exprs_) expr.hint = hints_[expr.id];
}

std::vector<std::string> Symbols::DescribeGuards() const {
  static constexpr const char* kRelations[] = {" == 0", " != 0", " >= 0"};
  std::vector<std::string> lines;
  lines.reserve(guards_.size());
  for (const auto& [id, fact] : guards_)
    lines.push_back(ToString(Dim(&exprs_[id])) + kRelations[static_cast<size_t>(fact)]);
  return lines;
}

}  // namespace greenroom
