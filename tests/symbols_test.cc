// Formulas of open sizes, against plain integers.

#include "graph/shape/symbols.h"

#include <algorithm>
#include <functional>
#include <random>

#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

// A size, and the same arithmetic on the symbols' values.
struct Twin {
  Dim dim;
  std::function<std::int64_t(const Dims&)> at;
};

Twin Combined(const Twin& a, const Twin& b, std::mt19937& random) {
  const auto both = [&](Dim dim, auto op) {
    return Twin{dim, [x = a.at, y = b.at, op](const Dims& s) { return op(x(s), y(s)); }};
  };
  const std::int64_t divisor = 1 + static_cast<std::int64_t>(random() % 4);
  switch (random() % 7) {
    case 0:
      return both(a.dim + b.dim, std::plus());
    case 1:
      return both(a.dim - b.dim, std::minus());
    case 2:
      return both(a.dim * b.dim, std::multiplies());
    case 3:
      return both(Min(a.dim, b.dim), [](auto x, auto y) { return std::min(x, y); });
    case 4:
      return both(Max(a.dim, b.dim), [](auto x, auto y) { return std::max(x, y); });
    case 5:
      return both(a.dim % divisor, [=](auto x, auto) { return (x % divisor + divisor) % divisor; });
    default:
      return both(a.dim / divisor,
                  [=](auto x, auto) { return (x - (x % divisor + divisor) % divisor) / divisor; });
  }
}

TEST_CASE("formulas and the answers about them hold wherever the guards pass") {
  constexpr std::int64_t kHighest = 6;
  int passed = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Symbols symbols;
    Dims hints;
    std::vector<Twin> twins;
    for (size_t i = 0; i < 3; ++i) {
      hints.push_back(static_cast<std::int64_t>(random() % (kHighest + 1)));
      const auto number = static_cast<std::int64_t>(random() % 5) - 1;
      twins.push_back(
          {symbols.NewSymbol("s", hints[i], 0, kHighest), [i](const Dims& s) { return s[i]; }});
      twins.push_back({number, [number](const Dims&) { return number; }});
    }
    const auto pick = [&] { return twins[random() % twins.size()]; };
    std::vector<std::function<bool(const Dims&)>> answers;
    for (int step = 0; step < 6; ++step) {
      const Twin a = pick();
      const Twin b = pick();
      twins.push_back(Combined(a, b, random));
      twins.back().dim = Simplified(twins.back().dim);
      const Twin last = twins.back();
      if (step % 3 == 2 && random() % 2 == 0) {
        answers.emplace_back(
            [=, is = last.dim == b.dim](const Dims& s) { return (last.at(s) == b.at(s)) == is; });
      } else if (step % 3 == 2) {
        answers.emplace_back(
            [=, is = last.dim >= b.dim](const Dims& s) { return (last.at(s) >= b.at(s)) == is; });
      }
      if (KnownAtLeast(last.dim, a.dim))
        answers.emplace_back([=](const Dims& s) { return last.at(s) >= a.at(s); });
    }
    REQUIRE(symbols.Evaluate(hints));
    for (std::int64_t point = 0; point < 343; ++point) {
      const Dims given = {point % 7, point / 7 % 7, point / 49};
      const std::optional<SizeValues> values = symbols.Evaluate(given);
      if (!values) continue;
      ++passed;
      REQUIRE(std::ranges::all_of(answers, [&](const auto& holds) { return holds(given); }));
      REQUIRE(std::ranges::all_of(twins, [&](const Twin& twin) {
        const std::int64_t value = twin.at(given);
        return (*values)(twin.dim) == value && LowestOf(twin.dim) <= value &&
               value <= HighestOf(twin.dim);
      }));
    }
  }
  CHECK(passed > 20'000);
}

TEST_CASE("what can be proved leaves no guard") {
  Symbols symbols;
  const Dim a = symbols.NewSymbol("a", 3, 1, 100);
  const Dim b = symbols.NewSymbol("b", 5, 0, 100);
  CHECK((a + b) * (a - b) == a * a - b * b);
  CHECK(a * b * 12 / (a * 3) == b * 4);
  CHECK(a + b > b);
  CHECK(symbols.DescribeGuards().empty());
  CHECK(a.Fix() == 3);
  CHECK(symbols.Evaluate({3, 9}));
  CHECK_FALSE(symbols.Evaluate({4, 9}));
}

}  // namespace
}  // namespace greenroom::test
