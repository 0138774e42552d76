#include "memory/plan/solver/partial_packing.h"

namespace greenroom::solver {

bool PartialPacking::CanHold(const Problem& problem) {
  constexpr size_t kMostEntries = 2'000'000;
  size_t entries = 0;
  Height total = 0;
  for (const Item& item : problem.items) {
    entries += item.length();
    total += item.size;
  }
  return entries <= kMostEntries && total < kDone / 8;
}

PartialPacking::PartialPacking(const Problem& problem, std::vector<Pin> pins, Effort& effort)
    : problem_(problem),
      effort_(effort),
      pins_(std::move(pins)),
      pinned_(problem.items.size()),
      live_from_(problem.sections() + 1),
      lowest_(problem.items.size()),
      floor_(problem.sections()),
      remaining_(problem.sections()),
      crossing_(problem.sections() + 1),
      witness_(problem.sections()),
      offsets_(problem.items.size()) {
  std::ranges::stable_sort(pins_, {}, &Pin::offset);
  for (const Pin& pin : pins_) pinned_[pin.item] = true;
  std::vector<std::uint32_t> live;
  for (size_t s = 0; s < problem.sections(); ++s) {
    std::erase_if(live, [&](size_t i) { return problem.items[i].end <= s; });
    crossing_[s] = live.size();
    for (size_t i = problem.first_at[s]; i < problem.first_at[s + 1]; ++i) live.push_back(i);
    // The youngest first: they tend to be short, so that little has raised them.
    live_.insert(live_.end(), live.rbegin(), live.rend());
    live_from_[s + 1] = live_.size();
    remaining_[s] = 2 * problem.load[s];
    witness_[s] = live.back();
  }
  effort_.Spend(3 * live_.size());
}

void PartialPacking::Start(Level ceiling) {
  ceiling_ = ceiling;
  if (pins_.empty()) return;
  for (const Pin& pin : pins_) SetLowest(pin.item, 2 * pin.offset);
  for (size_t item = 0; item < pinned_.size(); ++item)
    if (!pinned_[item]) Raise(item, 0);
}

void PartialPacking::Clear() {
  constexpr size_t kLongestKept = 1 << 16;
  UndoTo(0);
  if (trail_.capacity() > kLongestKept) trail_.shrink_to_fit();
}

void PartialPacking::Place(size_t item) {
  const Item& placed = problem_.items[item];
  const Level bottom = lowest_[item];
  const Level top = bottom + 2 * placed.size;
  offsets_[item] = bottom / 2;
  SetLowest(item, kDone);
  for (size_t s = placed.begin; s < placed.end; ++s) {
    Set(remaining_[s], remaining_[s] - 2 * placed.size);
    Set(floor_[s], top);
    if (s > placed.begin) Set(crossing_[s], crossing_[s] - 1);
  }
  const auto lift = [&](size_t other) {
    if (lowest_[other] >= top) return;
    // Two items with one span can trade places, so what was ruled out below is ruled out above.
    const bool traded = lowest_[other] == bottom + 1 && placed.SameSpan(problem_.items[other]);
    Raise(other, traded ? top + 1 : top);
  };
  const size_t first_later = problem_.first_at[placed.begin + 1];
  for (const size_t other : LiveIn(placed.begin)) lift(other);
  for (size_t other = first_later; other < problem_.first_at[placed.end]; ++other) lift(other);
  effort_.Spend(LiveIn(placed.begin).size() + problem_.first_at[placed.end] - first_later);
}

void PartialPacking::Raise(size_t item, Level level) {
  const Item& raised = problem_.items[item];
  for (const Pin& pin : pins_) {
    if (2 * pin.offset >= level + 2 * raised.size) break;
    const Item& obstacle = problem_.items[pin.item];
    if (obstacle.Overlaps(raised)) level = std::max(level, 2 * (pin.offset + obstacle.size));
  }
  effort_.Spend(pins_.size());
  if (level + 2 * raised.size > ceiling_) too_high_ = raised.begin;
  SetLowest(item, level);
}

void PartialPacking::SetLowest(size_t item, Level level) {
  Set(lowest_[item], level);
  changed_ = changed_.Hull(problem_.items[item]);
}

std::optional<size_t> PartialPacking::Settle() {
  const Span changed = std::exchange(changed_, kNowhere);
  if (too_high_) return std::exchange(too_high_, std::nullopt);
  for (size_t s = changed.begin; s < changed.end; ++s) {
    effort_.Spend(1);
    if (floor_[s] == kDone || lowest_[witness_[s]] == floor_[s]) continue;
    Level least = kDone;
    size_t steps = 8;
    for (const std::uint32_t item : LiveIn(s)) {
      ++steps;
      if (lowest_[item] >= least) continue;
      least = lowest_[item];
      witness_[s] = item;
      if (least == floor_[s]) break;
    }
    effort_.Spend(steps);
    if (least == floor_[s]) continue;
    Set(floor_[s], least);
    if (least != kDone && least + remaining_[s] > ceiling_) return s;
  }
  return std::nullopt;
}

void PartialPacking::UndoTo(size_t mark) {
  effort_.Spend(4 * (trail_.size() - mark));
  for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = trail_.back().second;
}

}  // namespace greenroom::solver
