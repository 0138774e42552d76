#include "memory/plan/solver/valley_search.h"

#include <cmath>

namespace greenroom::solver {
namespace {

constexpr auto kDone = PartialPacking::kDone;
constexpr size_t kLongestTrail = 4'000'000;
constexpr double kBlameKept = 0.8;  // From one attempt to the next.
constexpr double kBlamePerDeadEnd = 0.4;
constexpr double kOverriding = 1e9;

}  // namespace

ValleySearch::ValleySearch(const Problem& problem, std::vector<Pin> pins, Random& random,
                           Effort& effort)
    : problem_(problem),
      effort_(effort),
      random_(random),
      partial_(problem, std::move(pins), effort),
      preference_(problem.items.size()),
      blame_(problem.sections(), 1),
      size_change_(problem.sections() + 1),
      count_change_(problem.sections() + 1) {}

ValleySearch::Outcome ValleySearch::Attempt(Height height, size_t most_dead_ends) {
  DrawPreferences();
  partial_.Start(2 * height);
  Outcome outcome = Descend(most_dead_ends);
  partial_.Clear();
  steps_.clear();
  return outcome;
}

ValleySearch::Outcome ValleySearch::Descend(size_t most_dead_ends) {
  if (partial_.Settle()) return {.impossible = true};
  complete_ = false;
  size_t dead_ends = 0;
  while (dead_ends <= most_dead_ends && partial_.Mark() < kLongestTrail && !effort_.Exhausted()) {
    const std::optional<Span> conflict = Advance();
    if (complete_) return {Packing(problem_, partial_.offsets())};
    if (!conflict) continue;
    ++dead_ends;
    if (!Retreat(*conflict)) return {.impossible = true};
  }
  return {};
}

void ValleySearch::DrawPreferences() {
  const double by_size = random_.Fraction();
  const double by_length = random_.Fraction();
  const double noise = random_.Fraction() / 2;
  flush_bonus_ = random_.Fraction();
  for (size_t i = 0; i < preference_.size(); ++i) {
    const Item& item = problem_.items[i];
    preference_[i] = by_size * std::log(item.size) + by_length * std::log(item.length()) +
                     noise * random_.Fraction();
  }
  for (double& blame : blame_) blame = 1 + kBlameKept * (blame - 1);
  effort_.Spend(30 * preference_.size());
}

template <class Visit>
void ValleySearch::ForEachWithin(Span span, const Visit& visit) {
  const size_t first = problem_.first_at[span.begin];
  const size_t last = problem_.first_at[span.end];
  for (size_t i = first; i < last; ++i)
    if (partial_.lowest(i) != kDone && problem_.items[i].end <= span.end)
      visit(i, problem_.items[i]);
  effort_.Spend(20 + 2 * (last - first));
}

// Takes one step. Gives the sections whose items cannot all be placed, if it finds such.
std::optional<Span> ValleySearch::Advance() {
  Choice best;
  effort_.Spend(100 + 2 * problem_.sections());
  for (size_t begin = 0, end = 1; begin < problem_.sections(); begin = end++) {
    const Level floor = partial_.floor(begin);
    if (floor == kDone) continue;
    while (partial_.joined(end) && partial_.floor(end) == floor) ++end;
    const Valley valley{{begin, end},
                        floor,
                        partial_.joined(begin) ? partial_.floor(begin - 1) : kDone,
                        partial_.joined(end) ? partial_.floor(end) : kDone};
    if (valley.rim() < floor) continue;
    if (floor % 2 == 1) return Flood(valley);
    if (const auto conflict = Survey(valley, best)) return conflict;
  }
  complete_ = best.urgency == 0;
  if (complete_) return std::nullopt;
  const size_t item = PickItem(best);
  Step step{.mark = partial_.Mark(), .reason = Surroundings(best.valley)};
  if (!partial_.pinned(item)) step.bet = item;
  partial_.Place(item);
  return Commit(step);
}

// Looks for the section with the fewest ways to go on, for the blame that it has.
std::optional<Span> ValleySearch::Survey(const Valley& valley, Choice& best) {
  std::fill_n(&size_change_[valley.begin], valley.length(), 0);
  std::fill_n(&count_change_[valley.begin], valley.length(), 0);
  Level least_gap = valley.rim() - valley.floor;
  ForEachWithin(valley, [&](size_t i, const Item& item) {
    size_change_[item.begin] += 2 * item.size;
    size_change_[item.end] -= 2 * item.size;
    if (partial_.lowest(i) != valley.floor) return;
    ++count_change_[item.begin];
    --count_change_[item.end];
    least_gap = std::min(least_gap, 2 * item.size);
  });
  effort_.Spend(4 * valley.length());
  Level within = 0;
  size_t candidates = 0;
  for (size_t s = valley.begin; s < valley.end; ++s) {
    within += size_change_[s];
    candidates += count_change_[s];
    // The items that reach out of the valley all lie above its rim.
    const Level reaching = partial_.remaining(s) - within;
    if (reaching > 0 && valley.rim() + reaching > partial_.ceiling()) {
      Blame(s);
      return Surroundings(valley);
    }
    const Level slack = partial_.ceiling() - valley.floor - partial_.remaining(s);
    const size_t ways = candidates + (slack >= least_gap ? 1 : 0);
    const double urgency = blame_[s] * (ways == 1 ? kOverriding : 1.0 / ways);
    if (urgency > best.urgency) best = {valley, s, urgency};
  }
  return std::nullopt;
}

// Nothing may stand on this valley's floor, so what lies within it rests on items that reach out.
std::optional<Span> ValleySearch::Flood(const Valley& valley) {
  const Step step{.mark = partial_.Mark(), .reason = Surroundings(valley)};
  Level rim = valley.rim();
  Level least_top = kDone;
  ForEachWithin(valley, [&](size_t i, const Item& item) {
    if (partial_.lowest(i) > valley.floor) {
      rim = std::min(rim, partial_.lowest(i));
    } else {
      least_top = std::min(least_top, valley.floor - 1 + 2 * item.size);
    }
  });
  // An item that fits under the rim belongs there, which was ruled out.
  if (least_top <= rim) {
    Blame(valley.begin + random_.Below(valley.length()));
    return step.reason;
  }
  ForEachWithin(valley, [&](size_t i, const Item&) {
    if (partial_.lowest(i) == valley.floor) partial_.Raise(i, rim | 1);
  });
  return Commit(step);
}

// Prefers an item that leaves the skyline with few steps.
size_t ValleySearch::PickItem(const Choice& choice) {
  const Valley& valley = choice.valley;
  size_t best = 0;
  double best_score = -1;
  ForEachWithin(valley, [&](size_t i, const Item& item) {
    if (partial_.lowest(i) != valley.floor || !item.Overlaps({choice.section, choice.section + 1}))
      return;
    const Level top = valley.floor + 2 * item.size;
    double flush = 0;
    if (item.begin == valley.begin) flush += top == valley.left ? 2 : 1;
    if (item.end == valley.end) flush += top == valley.right ? 2 : 1;
    double score = preference_[i] + flush_bonus_ * flush;
    if (valley.rim() == kDone && item.Contains(valley)) score += kOverriding;
    if (score <= best_score) return;
    best = i;
    best_score = score;
  });
  return best;
}

std::optional<Span> ValleySearch::Commit(Step step) {
  step.changed = partial_.changed();
  steps_.push_back(step);
  const std::optional<size_t> overfull = partial_.Settle();
  if (!overfull) return std::nullopt;
  Blame(*overfull);
  return Span{*overfull, *overfull + 1};
}

// Undoes steps up to the latest bet that had a part in the conflict, and bars that item instead.
// False if there is no such bet.
bool ValleySearch::Retreat(Span conflict) {
  while (!steps_.empty()) {
    const Step step = steps_.back();
    steps_.pop_back();
    partial_.UndoTo(step.mark);
    if (!step.changed.Overlaps(conflict)) continue;
    conflict = conflict.Hull(step.reason);
    if (!step.bet) continue;
    // Items of the same shape would fail there in the same way.
    const Item& lost = problem_.items[*step.bet];
    const Level floor = partial_.lowest(*step.bet);
    ForEachWithin(lost, [&](size_t i, const Item& item) {
      if (item.SameSpan(lost) && item.size == lost.size && partial_.lowest(i) == floor)
        partial_.Raise(i, floor + 1);
    });
    const std::optional<Span> next = Commit({.mark = step.mark, .reason = conflict});
    if (!next) return true;
    conflict = *next;
  }
  return false;
}

Span ValleySearch::Surroundings(Span span) const {
  return {span.begin - (partial_.joined(span.begin) ? 1 : 0),
          span.end + (partial_.joined(span.end) ? 1 : 0)};
}

void ValleySearch::Blame(size_t section) { blame_[section] += kBlamePerDeadEnd; }

}  // namespace greenroom::solver
