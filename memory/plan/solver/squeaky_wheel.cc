#include "memory/plan/solver/squeaky_wheel.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "memory/plan/solver/first_fit.h"
#include "memory/plan/solver/skyline.h"

namespace greenroom::solver {
namespace {

// A placer, and the weight that each property of an item has in its priority.
struct Recipe {
  bool first_fit = false;
  // The items that live when the most is live go first, the longest first, so that they nest.
  bool peak_first = false;
  double size = 0;
  double length = 0;
  double load = 0;  // The most that is live in its life.
  double early = 0;
  double noise = 0;
  size_t patience = 0;  // Turns without progress before the next recipe.
};

constexpr double kTieBreak = 0.001;
constexpr std::array<Recipe, 6> kOpenings = {{
    {.size = kTieBreak, .early = 1},
    {.first_fit = true, .peak_first = true, .size = 1, .length = kTieBreak, .patience = 2},
    {.size = 1, .length = kTieBreak},
    {.size = kTieBreak, .length = 1},
    {.peak_first = true, .size = 1, .length = kTieBreak},
    {.first_fit = true, .size = 1, .length = kTieBreak},
}};

// First fit gains most from pushes, and the skyline from fresh noise.
Recipe DrawRecipe(Random& random) {
  const bool first_fit = random.Below(3) == 0;
  const auto usually_if = [&](bool condition) { return (random.Below(5) > 0) == condition; };
  return {.first_fit = first_fit,
          .peak_first = usually_if(first_fit),
          .size = random.Fraction(),
          .length = random.Fraction(),
          .load = random.Below(3) == 0 ? 20 * random.Fraction() : 0,
          .noise = usually_if(!first_fit) ? 3 * random.Fraction() : 0,
          .patience = usually_if(first_fit) ? 4U : 0U};
}

std::vector<Height> PeakLoads(const Problem& problem) {
  std::vector<Height> peaks(problem.items.size());
  std::vector<size_t> records;  // The sections whose load no later one so far has reached.
  size_t section = 0;
  for (const size_t i :
       IndicesSortedBy(peaks.size(), [&](size_t j) { return problem.items[j].end; })) {
    for (; section < problem.items[i].end; ++section) {
      while (!records.empty() && problem.load[records.back()] <= problem.load[section])
        records.pop_back();
      records.push_back(section);
    }
    peaks[i] = problem.load[*std::ranges::lower_bound(records, problem.items[i].begin)];
  }
  return peaks;
}

}  // namespace

Packing PlaceFirst(const Problem& problem) {
  Effort unlimited(std::numeric_limits<std::uint64_t>::max(), std::nullopt);
  const auto order = IndicesSortedBy(problem.items.size(), [&](size_t i) {
    return -static_cast<double>(problem.items[i].size) * problem.items[i].length();
  });
  return *PlaceOnSkyline(problem, order, unlimited);
}

SqueakyWheel::SqueakyWheel(const Problem& problem, size_t first_recipe, Random& random,
                           Effort& effort)
    : problem_(problem),
      random_(random),
      effort_(effort),
      peak_(PeakLoads(problem)),
      priority_(problem.items.size()),
      next_recipe_(first_recipe) {}

void SqueakyWheel::StartOver() {
  constexpr double kHeadStart = 100;
  const Recipe recipe =
      next_recipe_ < kOpenings.size() ? kOpenings[next_recipe_++] : DrawRecipe(random_);
  for (size_t i = 0; i < priority_.size(); ++i) {
    const Item& item = problem_.items[i];
    const double length = std::log(item.length());
    priority_[i] = recipe.length * length +
                   recipe.load * static_cast<double>(peak_[i]) / problem_.bound -
                   recipe.early * item.begin + recipe.noise * random_.Fraction();
    priority_[i] += recipe.peak_first && peak_[i] == problem_.bound
                        ? kHeadStart + length
                        : recipe.size * std::log(item.size);
  }
  effort_.Spend(20 * priority_.size());
  first_fit_ = recipe.first_fit;
  patience_ = recipe.patience;
  push_ = std::exp2(5 * random_.Fraction());
  best_ = std::numeric_limits<Height>::max();
}

std::optional<Packing> SqueakyWheel::Turn(Height goal) {
  if (turns_left_ == 0) StartOver();
  const auto order = IndicesSortedBy(priority_.size(), [&](size_t i) { return -priority_[i]; });
  effort_.Spend(200 + 4 * order.size() * std::bit_width(order.size()));
  std::optional<Packing> packing =
      (first_fit_ ? PlaceFirstFit : PlaceOnSkyline)(problem_, order, effort_);
  if (!packing) {
    turns_left_ = 0;
    return packing;
  }
  turns_left_ = packing->height < best_ ? patience_ : turns_left_ - 1;
  best_ = std::min(best_, packing->height);
  for (size_t i = 0; i < priority_.size(); ++i) {
    if (packing->offsets[i] + problem_.items[i].size > goal)
      priority_[i] += push_ * random_.Fraction();
  }
  return packing;
}

}  // namespace greenroom::solver
