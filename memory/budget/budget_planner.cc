#include "memory/budget/budget_planner.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "memory/budget/eviction.h"
#include "memory/plan/live_profile.h"

namespace greenroom {
namespace {

using Swap = Evictions::Swap;

// A copy is given this many times its estimate, where memory allows.
constexpr double kMargin = 2;
// Of a copy that is hidden behind tasks, this part still slows them down.
constexpr double kInterference = 0.5;
// Beyond this, sums of sizes might leave the range of a LiveProfile.
constexpr Bytes kLargestTarget(std::uint64_t{1} << 56);

std::int64_t Signed(Bytes size) { return static_cast<std::int64_t>(size.count()); }

constexpr EvictionPolicy kPolicies[] = {{0.1, 0.1}, {0.5, 0.1}, {0.5, 1}, {1, 1}};

// The first time from `lower` on at which `holds`, which then stays true; or `upper`.
template <class Predicate>
size_t FirstThat(size_t lower, size_t upper, const Predicate& holds) {
  const auto times = std::views::iota(lower, upper);
  return lower + (std::ranges::partition_point(times, std::not_fn(holds)) - times.begin());
}

// Starts swaps early and waits for them late, as far as that hides them and the target has room.
class Overlapper {
 public:
  Overlapper(const BudgetProblem& problem, Bytes target, Evictions evictions)
      : problem_(problem),
        target_(Signed(target)),
        tasks_(std::move(evictions.tasks)),
        profile_(tasks_.size() + 1),
        clock_(1) {
    for (const auto& [lower, upper, size] : evictions.stays)
      profile_.Add(lower, upper, Signed(size));
    for (const BudgetPlan::Action& action : tasks_) {
      const double nanoseconds = problem.tasks[action.subject].nanoseconds;
      clock_.push_back(clock_.back() + nanoseconds);
      if (action.kind == BudgetPlan::Kind::kRepeat) extra_ += nanoseconds;
    }
    for (const Swap& swap : evictions.swaps) (swap.out ? outs_ : ins_).push_back(swap);
    std::ranges::stable_sort(outs_, {}, &Swap::earliest);
  }

  BudgetPlan Plan() {
    Prefetch();
    DeferWaits();
    BudgetPlan plan{.extra_nanoseconds = extra_};
    // The swaps out share a stream, so waiting for the latest that is due covers them all.
    std::vector<size_t> awaited(tasks_.size() + 1);
    std::vector<size_t> last_out(problem_.buffers.size());
    size_t latest = 0;
    const auto after = [](size_t action) {
      return action == 0 ? std::vector<size_t>() : std::vector{action - 1};
    };
    auto out = outs_.begin();
    auto in = ins_.begin();
    for (size_t time = 0; time <= tasks_.size(); ++time) {
      for (; out != outs_.end() && out->earliest == time; ++out) {
        plan.actions.push_back({BudgetPlan::Kind::kSwapOut, out->buffer});
        awaited[out->due] = last_out[out->buffer] = plan.actions.size();
      }
      const size_t due = awaited[time] > latest ? awaited[time] : 0;
      for (; in != ins_.end() && in->earliest == time; ++in) {
        plan.actions.push_back(
            {BudgetPlan::Kind::kSwapIn, in->buffer, after(std::max(due, last_out[in->buffer]))});
      }
      if (time < tasks_.size())
        plan.actions.push_back({tasks_[time].kind, tasks_[time].subject, after(due)});
      latest = std::max(latest, due);
    }
    return plan;
  }

 private:
  bool HasRoom(size_t lower, size_t upper, const Swap& swap) const {
    return lower == upper ||
           profile_.Peak(lower, upper) + Signed(problem_.buffers[swap.buffer].size) <= target_;
  }
  void Occupy(size_t lower, size_t upper, const Swap& swap) {
    profile_.Add(lower, upper, Signed(problem_.buffers[swap.buffer].size));
  }
  // `free_at` is when the swap's stream is through with those before it.
  void Charge(const Swap& swap, double& free_at) {
    const double duration = problem_.SwapNanoseconds(swap.buffer);
    const double end = std::max(free_at, clock_[swap.earliest]) + duration;
    free_at = std::min(end, clock_[swap.due]);
    extra_ += kInterference * duration + (1 - kInterference) * (end - free_at);
  }

  // They share a stream, so they start in the order in which they are due.
  void Prefetch() {
    std::vector<double> wanted(ins_.size());
    double start = clock_.back();
    for (size_t i = ins_.size(); i-- > 0;)
      wanted[i] = start =
          std::min(start, clock_[ins_[i].due]) - kMargin * problem_.SwapNanoseconds(ins_[i].buffer);
    size_t previous = 0;
    double free_at = 0;
    for (size_t i = 0; Swap& swap : ins_) {
      const size_t first = std::min(std::max(previous, swap.earliest), swap.due);
      const size_t time = FirstThat(first, swap.due, [&](size_t start) {
        return clock_[start + 1] > wanted[i] && HasRoom(start, swap.due, swap);
      });
      Occupy(time, swap.due, swap);
      swap.earliest = previous = time;
      Charge(swap, free_at);
      ++i;
    }
  }

  void DeferWaits() {
    double free_at = 0;
    for (Swap& swap : outs_) {
      const double wanted = std::max(free_at, clock_[swap.earliest]) +
                            kMargin * problem_.SwapNanoseconds(swap.buffer);
      const size_t due = FirstThat(swap.due, swap.firm ? swap.due : tasks_.size(), [&](size_t end) {
        return clock_[end] >= wanted || !HasRoom(swap.due, end + 1, swap);
      });
      Occupy(std::exchange(swap.due, due), due, swap);
      Charge(swap, free_at);
    }
  }

  const BudgetProblem& problem_;
  const std::int64_t target_;
  const std::vector<BudgetPlan::Action> tasks_;
  LiveProfile profile_;
  std::vector<double> clock_;  // When each task starts, if nothing waits.
  std::vector<Swap> outs_;
  std::vector<Swap> ins_;
  double extra_ = 0;
};

}  // namespace

std::optional<BudgetPlan> PlanBudget(const BudgetProblem& problem, Bytes target) {
  target = std::min(target, kLargestTarget);
  std::optional<BudgetPlan> best;
  for (const EvictionPolicy policy : kPolicies) {
    std::optional<Evictions> evictions = Evict(problem, target, policy);
    if (!evictions) continue;
    BudgetPlan plan = Overlapper(problem, target, *std::move(evictions)).Plan();
    if (!best || plan.extra_nanoseconds < best->extra_nanoseconds) best = std::move(plan);
  }
  return best;
}

std::optional<BudgetPlan> PlanSmallestBudget(const BudgetProblem& problem) {
  double low = 1;
  for (const BudgetProblem::Task& task : problem.tasks) {
    for (const size_t buffer : task.writes)
      low = std::max(low, static_cast<double>(problem.buffers[buffer].size.count()) - 1);
  }
  Bytes high = PeakWithoutEviction(problem);
  std::vector policies(std::begin(kPolicies), std::end(kPolicies));
  while (low + 1 < 0.98 * static_cast<double>(high.count())) {
    const double middle = std::sqrt(low * static_cast<double>(high.count()));
    const Bytes target(static_cast<std::uint64_t>(middle));
    const auto found = std::ranges::find_if(policies, [&](EvictionPolicy policy) {
      return Evict(problem, target, policy).has_value();
    });
    if (found == policies.end()) {
      low = middle;
    } else {
      high = target;
      std::iter_swap(policies.begin(), found);  // It is the likeliest to succeed again.
    }
  }
  return PlanBudget(problem, high);
}

Bytes PeakWithoutEviction(const BudgetProblem& problem) {
  const std::optional<Evictions> kept = Evict(problem, Bytes::Unlimited(), {});
  return kept ? PeakLiveBytes(kept->stays, kept->tasks.size()) : Bytes();
}

}  // namespace greenroom
