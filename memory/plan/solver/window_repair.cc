#include "memory/plan/solver/window_repair.h"

#include <bit>
#include <tuple>

#include "memory/plan/solver/valley_search.h"

namespace greenroom::solver {
namespace {

constexpr size_t kMostItems = 3000;  // In one window.
constexpr size_t kLeastReach = 4;    // Sections to either side of the item.
constexpr size_t kWidenings = 5;
constexpr size_t kConcessions = 8;
constexpr int kAttempts = 3;
constexpr size_t kDeadEndsPerWindow = 50;

struct Obstacle : Span {
  Height bottom = 0;
  Height top = 0;
};

// Joins those that have one span and lie directly on each other.
std::vector<Obstacle> Merged(std::vector<Obstacle> obstacles) {
  std::ranges::sort(obstacles, {},
                    [](const Obstacle& o) { return std::tuple(o.begin, o.end, o.bottom); });
  std::vector<Obstacle> merged;
  for (const Obstacle& next : obstacles) {
    if (!merged.empty() && merged.back().SameSpan(next) && merged.back().top == next.bottom) {
      merged.back().top = next.top;
    } else {
      merged.push_back(next);
    }
  }
  return merged;
}

}  // namespace

WindowRepair::WindowRepair(const Problem& problem, Random& random, Effort& effort)
    : problem_(problem),
      random_(random),
      effort_(effort),
      last_end_(2 * std::bit_ceil(problem.items.size())) {
  const size_t leaves = last_end_.size() / 2;
  for (size_t i = 0; i < problem.items.size(); ++i) last_end_[leaves + i] = problem.items[i].end;
  for (size_t node = leaves - 1; node > 0; --node)
    last_end_[node] = std::max(last_end_[2 * node], last_end_[2 * node + 1]);
}

Packing WindowRepair::Lower(Packing packing, Height goal) {
  std::vector<Height>& offsets = packing.offsets;
  const auto top = [&](size_t i) { return offsets[i] + problem_.items[i].size; };
  std::vector<std::pair<Height, size_t>> high;
  for (size_t i = 0; i < offsets.size(); ++i)
    if (top(i) > goal) high.emplace_back(top(i), i);
  std::ranges::sort(high, std::greater());
  effort_.Spend(200 + 3 * offsets.size() + 50 * high.size());

  Height ceiling = goal;
  for (const auto& [first_top, i] : high) {
    const Item& item = problem_.items[i];
    for (size_t tries = 0; top(i) > ceiling && !effort_.Exhausted(); ++tries) {
      // When wider windows have not helped it asks for less, here and for the items to come.
      if (tries >= kWidenings) ceiling += (top(i) - ceiling + 1) / 2;
      if (tries >= kWidenings + kConcessions) ceiling = top(i);
      if (top(i) <= ceiling) break;
      const size_t reach = kLeastReach
                           << (tries < kWidenings ? tries : random_.Below(kWidenings + 1));
      const size_t before = std::min(item.begin, reach / 2 + random_.Below(reach));
      const size_t end = std::min(problem_.sections(), item.end + reach / 2 + random_.Below(reach));
      Repack({item.begin - before, end}, ceiling, offsets);
    }
  }
  return {problem_, std::move(offsets)};
}

// Changes `offsets` only if everything within the window then lies under `ceiling`.
void WindowRepair::Repack(Span window, Height ceiling, std::vector<Height>& offsets) {
  if (problem_.first_at[window.end] - problem_.first_at[window.begin] > kMostItems) return;
  std::vector<size_t> found;
  FindOverlapping(1, {0, last_end_.size() / 2}, window, found);
  effort_.Spend(2000 + 200 * found.size());

  std::vector<Item> items;
  std::vector<Obstacle> obstacles;
  for (const size_t i : found) {
    const Item& item = problem_.items[i];
    if (window.Contains(item)) {
      items.push_back({item, item.size, i});
    } else if (offsets[i] < ceiling) {
      const Span inside{std::max(item.begin, window.begin), std::min(item.end, window.end)};
      obstacles.push_back({inside, offsets[i], std::min(ceiling, offsets[i] + item.size)});
    }
  }
  obstacles = Merged(std::move(obstacles));
  const size_t first_obstacle = offsets.size();
  for (size_t i = 0; i < obstacles.size(); ++i)
    items.push_back({obstacles[i], obstacles[i].top - obstacles[i].bottom, first_obstacle + i});
  if (items.size() > kMostItems) return;
  const Problem local(std::move(items));
  if (!PartialPacking::CanHold(local)) return;

  std::vector<Pin> pins;
  for (size_t i = 0; i < local.items.size(); ++i) {
    const size_t id = local.items[i].id;
    if (id >= first_obstacle) pins.push_back({i, obstacles[id - first_obstacle].bottom});
  }
  ValleySearch search(local, std::move(pins), random_, effort_);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const ValleySearch::Outcome outcome = search.Attempt(ceiling, kDeadEndsPerWindow);
    if (outcome.impossible) break;
    if (!outcome.packing) continue;
    for (size_t i = 0; i < local.items.size(); ++i) {
      const size_t id = local.items[i].id;
      if (id < first_obstacle) offsets[id] = outcome.packing->offsets[i];
    }
    return;
  }
}

void WindowRepair::FindOverlapping(size_t node, Span leaves, Span window,
                                   std::vector<size_t>& found) const {
  if (leaves.begin >= problem_.first_at[window.end] || last_end_[node] <= window.begin) return;
  if (leaves.length() == 1) {
    found.push_back(leaves.begin);
    return;
  }
  const size_t middle = std::midpoint(leaves.begin, leaves.end);
  FindOverlapping(2 * node, {leaves.begin, middle}, window, found);
  FindOverlapping(2 * node + 1, {middle, leaves.end}, window, found);
}

}  // namespace greenroom::solver
