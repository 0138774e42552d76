#include "memory/plan/planner.h"

#include <algorithm>
#include <numeric>

#include "base/cpus.h"
#include "memory/plan/solver/parts.h"
#include "memory/plan/solver/portfolio.h"
#include "memory/plan/solver/squeaky_wheel.h"

namespace greenroom {
namespace {

using solver::Height;

solver::Budget BudgetFrom(const SearchLimits& limits) {
  solver::Budget budget{.work = limits.work};
  // Threads race, so they are only used where the clock already makes the result vary.
  if (!limits.time) return budget;
  constexpr std::chrono::duration<double> kLongest = std::chrono::years(1);
  const auto time = limits.time->count() > 0 ? std::min(*limits.time, kLongest) : kLongest.zero();
  budget.deadline = std::chrono::steady_clock::now() +
                    std::chrono::duration_cast<std::chrono::steady_clock::duration>(time);
  budget.threads = std::max(1, std::min(limits.threads, AvailableCpuCount()));
  return budget;
}

}  // namespace

Placement PlanOffsets(std::span<const LiveRange> buffers, Bytes alignment,
                      const SearchLimits& limits) {
  const solver::Budget budget = BudgetFrom(limits);
  Placement placement{std::vector<Bytes>(buffers.size())};
  if (buffers.empty()) return placement;

  alignment = std::max(alignment, Bytes(1));
  std::vector<solver::Item> items;
  Bytes total;
  std::uint64_t unit = 0;
  for (const auto& [lower, upper, size] : buffers) {
    const Bytes padded = std::max(size, alignment).RoundedUpTo(alignment);
    // A buffer with no life is still written once, at `lower`.
    const size_t last = upper > lower ? upper - 1 : lower;
    items.push_back({{lower, last + 1}, padded.count(), items.size()});
    total += padded;
    unit = std::gcd(unit, padded.count());
  }
  if (total == Bytes::Unlimited()) return {std::move(placement.offsets), total, total};
  for (solver::Item& item : items) item.size /= unit;

  const solver::Problem whole(std::move(items));
  std::vector<Height> offsets(buffers.size());
  const std::vector<solver::Part> parts = SplitIntoParts(whole, offsets);
  std::vector<solver::Packing> packings;
  for (const solver::Part& part : parts) packings.push_back(PlaceFirst(part.problem));
  Improve(parts, packings, std::max(whole.bound, limits.capacity.count() / unit), budget);

  for (size_t p = 0; p < parts.size(); ++p) {
    for (size_t i = 0; i < packings[p].offsets.size(); ++i)
      offsets[parts[p].problem.items[i].id] = parts[p].base + packings[p].offsets[i];
  }
  for (const solver::Item& item : whole.items) {
    placement.offsets[item.id] = Bytes(offsets[item.id] * unit);
    placement.arena = std::max(placement.arena, Bytes((offsets[item.id] + item.size) * unit));
  }
  placement.lower_bound = Bytes(whole.bound * unit);
  return placement;
}

}  // namespace greenroom
