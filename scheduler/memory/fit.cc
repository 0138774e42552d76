#include "scheduler/memory/fit.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "scheduler/memory/budgets.h"
#include "scheduler/order/assign_streams.h"

namespace greenroom {
namespace {

constexpr Bytes kSmallestStreamed = Bytes::KiB(4);
constexpr Bytes kSmallestRecomputedArena = Bytes::MiB(128);
constexpr double kTimeForSaving = 0.05;  // A fifth of the memory is worth a hundredth of the time.
constexpr Bytes kHopeless(std::uint64_t{1} << 56);

Bytes Scaled(Bytes size, double factor) {
  return Bytes(static_cast<std::uint64_t>(static_cast<double>(size.count()) * factor));
}

double TimeOf(const BudgetProblem& problem) {
  double nanoseconds = 0;
  for (const BudgetProblem::Task& task : problem.tasks) nanoseconds += task.nanoseconds;
  return nanoseconds;
}

Result<SearchLimits> LimitsOf(const CompileOptions& options) {
  if (!options.plan_seconds) return SearchLimits();
  constexpr double kLongest = 1e6;
  const double seconds = *options.plan_seconds;
  if (!(seconds >= 0 && seconds <= kLongest))
    return InvalidArgument("plan_seconds is {}, and must be from 0 to {}", seconds, kLongest);
  return SearchLimits{.work = seconds > 0 ? std::numeric_limits<std::uint64_t>::max() : 0,
                      .time = std::chrono::duration<double>(seconds)};
}

// The new constants and variables of the first device that could live in the store instead, those
// that would be copied least first.
std::vector<BufferId> StreamingOrder(const TaskGraph& graph, const BudgetProblem& problem) {
  std::vector<double> copies(problem.buffers.size());
  for (const BudgetProblem::Task& task : problem.tasks) {
    for (const size_t id : task.reads) ++copies[id];
    for (const size_t id : task.updates) ++copies[id];
  }
  std::vector<BufferId> order;
  for (const BufferId id : graph.buffers.ids()) {
    const Buffer& buffer = graph.buffers[id];
    const bool stored = buffer.kind == Buffer::Kind::kVariable ||
                        (buffer.kind == Buffer::Kind::kConstant && copies[id.index()] > 0);
    if (stored && buffer.device == kPrimaryDevice && buffer.resident == nullptr &&
        buffer.size >= kSmallestStreamed)
      order.push_back(id);
  }
  std::ranges::stable_sort(order, {}, [&](BufferId id) {
    return copies[id.index()] * problem.SwapNanoseconds(id.index()) /
           static_cast<double>(graph.buffers[id].size.count());
  });
  return order;
}

class Fitter {
 public:
  Fitter(TaskGraph& graph, const Devices& devices, Granularity granularity,
         const SearchLimits& limits, const FitResources& resources)
      : graph_(graph),
        devices_(devices),
        granularity_(granularity),
        limits_(limits),
        resources_(resources) {}

  Result<Fitted> Fit() {
    // What an earlier graph of the session left in the store can only be swapped in.
    const bool must_swap = std::ranges::any_of(graph_.buffers, &Buffer::streamed);
    Fitted plain;
    Status refusal;
    for (int streams = must_swap ? 1 : resources_.compute_streams; streams > 0; streams /= 2) {
      plain = Place(graph_, streams);
      refusal = Check(graph_, plain);
      if (std::optional<Attempt> leaner =
              must_swap ? std::nullopt : RecomputeCheapActivations(plain))
        return Adopt(*std::move(leaner));
      if (refusal.ok() && !must_swap) return plain;
      if (plain.schedule.streams.size() == 1) break;
    }
    if (!resources_.policy.recomputes_and_swaps())
      return OutOfMemory("it fits only by recomputing or swapping");
    const DeviceMemory& memory = plain.plan.devices[kPrimaryDevice];
    GR_ASSIGN(limit_, MemoryLimitOn(*devices_.front(), memory.footprint(), resources_.other_step));
    if (!must_swap && (limit_.Fits(memory) || memory.footprint() >= kHopeless)) return refusal;

    Prepare(memory);
    if (std::optional<Attempt> attempt = Cheapest()) return Adopt(*std::move(attempt));
    std::optional<Attempt> smallest = Smallest();
    if (!smallest) return must_swap ? Failed("no plan swaps the session's variables in") : refusal;
    if (!must_swap &&
        limit_.Needed(memory) <= limit_.Needed(smallest->fitted.plan.devices[kPrimaryDevice]))
      return refusal;
    GR_TRY(Check(smallest->graph, smallest->fitted));
    return Adopt(*std::move(smallest));
  }

 private:
  struct Attempt {
    TaskGraph graph;
    Fitted fitted;
  };

  Fitted Place(const TaskGraph& graph, int streams) const {
    Fitted fitted{CutSegments(graph, AssignStreams(graph, streams), granularity_)};
    fitted.plan = PlanMemory(graph, devices_, granularity_, limits_, fitted.schedule);
    return fitted;
  }
  Status Check(const TaskGraph& graph, const Fitted& fitted) const {
    return CheckBudgets(graph, devices_, fitted.schedule, fitted.plan, resources_.other_step);
  }
  Fitted Adopt(Attempt attempt) {
    graph_ = std::move(attempt.graph);
    return std::move(attempt.fitted);
  }

  // A large training step computes again what costs next to nothing, such as an activation, rather
  // than keep it. That is then the time that slowdowns are counted from.
  std::optional<Attempt> RecomputeCheapActivations(const Fitted& plain) const {
    const Bytes arena = plain.plan.devices[kPrimaryDevice].scratch;
    if (arena < kSmallestRecomputedArena || arena >= kHopeless ||
        plain.schedule.streams.size() > 1 || graph_.variables.empty())
      return std::nullopt;
    const BudgetProblem problem = PoseBudgetProblem(
        graph_, devices_.front()->device().info().alignment, resources_.threads, std::nullopt);
    const double nanoseconds = TimeOf(problem);
    for (const double saving : {0.2, 0.1}) {
      const std::optional<BudgetPlan> plan = PlanBudget(problem, Scaled(arena, 1 - saving));
      if (!plan || plan->extra_nanoseconds > kTimeForSaving * saving * nanoseconds) continue;
      Attempt attempt{ApplyBudgetPlan(graph_, *plan, std::nullopt)};
      attempt.fitted = Place(attempt.graph, 1);
      if (attempt.fitted.plan.devices[kPrimaryDevice].scratch < arena &&
          Check(attempt.graph, attempt.fitted).ok())
        return attempt;
      break;
    }
    return std::nullopt;
  }

  void Prepare(const DeviceMemory& memory) {
    if (resources_.open_store) store_ = resources_.open_store();
    const DeviceLease& device = *devices_.front();
    problem_ =
        PoseBudgetProblem(graph_, device.device().info().alignment, resources_.threads, store_);
    if (store_ && store_->is_writable) {
      // A store with a cap of its own keeps half of that for tensors and staging.
      const DeviceLease& store = *devices_[store_->memory];
      Bytes left = store.has_devices_memory() ? Bytes::Unlimited()
                                              : Scaled(store.allocator()->stats().limit, 0.5);
      for (const BufferId id : StreamingOrder(graph_, problem_)) {
        if (graph_.buffers[id].size > left) continue;
        left -= graph_.buffers[id].size;
        streamable_.push_back(id);
      }
    }
    nanoseconds_ = TimeOf(problem_);
    // The last term is for the arena's own rounding.
    beside_arena_ =
        memory.step_footprint - memory.scratch_footprint + device.allocator()->Footprint(Bytes(1));
    fixed_ = {limit_.others + memory.persistent_footprint + beside_arena_};
    for (const BufferId id : streamable_)
      fixed_.push_back(fixed_.back() - problem_.buffers[id.index()].size);
  }

  // With the first `streamed` of the streamable buffers in the store.
  BudgetProblem Problem(size_t streamed) const {
    BudgetProblem problem = problem_;
    for (size_t i = 0; i < streamed; ++i)
      problem.buffers[streamable_[i].index()].home = BudgetProblem::Home::kStored;
    return problem;
  }

  Attempt Realize(size_t streamed, const BudgetPlan& plan) const {
    TaskGraph graph = graph_;
    for (size_t i = 0; i < streamed; ++i) graph.buffers[streamable_[i]].streamed = true;
    Attempt attempt{ApplyBudgetPlan(graph, plan, store_)};
    attempt.fitted = Place(attempt.graph, 1);
    attempt.fitted.slowdown = 1 + plan.extra_nanoseconds / std::max(nanoseconds_, 1.0);
    return attempt;
  }

  // Weights in the store leave more room for the arena, and cost copies. It tries a ladder of
  // splits.
  std::optional<Attempt> Cheapest() const {
    struct Split {
      size_t streamed;
      Bytes target;
      BudgetPlan plan;
    };
    std::vector<Split> splits;
    const Bytes plenty = PeakWithoutEviction(Problem(streamable_.size()));
    Bytes last;
    for (size_t streamed = 0; streamed < fixed_.size() && last < plenty + plenty; ++streamed) {
      if (fixed_[streamed] >= limit_.limit ||
          fixed_[streamed] - beside_arena_ + limit_.other_step > limit_.limit)
        continue;
      // Placement is seldom perfect when every byte is spoken for.
      const Bytes target = Scaled(std::min(limit_.limit - fixed_[streamed], kHopeless), 0.995);
      const bool is_end = streamed == 0 || streamed + 1 == fixed_.size();
      if (!is_end && target < std::max(Scaled(last, 1.25), Scaled(plenty, 1.0 / 32))) continue;
      last = target;
      if (auto plan = PlanBudget(Problem(streamed), target))
        splits.push_back({streamed, target, *std::move(plan)});
    }
    std::ranges::stable_sort(splits, {},
                             [](const Split& split) { return split.plan.extra_nanoseconds; });

    constexpr size_t kMostPlacements = 12;
    constexpr size_t kMostForOneSplit = 6;
    size_t placements = 0;
    for (auto& [streamed, target, plan] : splits) {
      for (size_t round = 1; round <= kMostForOneSplit && ++placements <= kMostPlacements;
           ++round) {
        Attempt attempt = Realize(streamed, plan);
        if (Check(attempt.graph, attempt.fitted).ok()) return attempt;
        const Bytes needed = limit_.Needed(attempt.fitted.plan.devices[kPrimaryDevice]);
        if (needed <= limit_.limit) break;  // It is the store that is too small.
        const Bytes cut = std::max(needed - limit_.limit,
                                   Scaled(target, 0.005 * static_cast<double>(round * round)));
        std::optional<BudgetPlan> next =
            cut < target ? PlanBudget(Problem(streamed), target -= cut) : std::nullopt;
        if (!next) break;
        plan = *std::move(next);
      }
    }
    return std::nullopt;
  }

  // It does not depend on the budget.
  std::optional<Attempt> Smallest() const {
    const std::optional<BudgetPlan> best = PlanSmallestBudget(Problem(streamable_.size()));
    return best ? std::optional(Realize(streamable_.size(), *best)) : std::nullopt;
  }

  TaskGraph& graph_;
  const Devices& devices_;
  const Granularity granularity_;
  const SearchLimits limits_;
  const FitResources& resources_;

  MemoryLimit limit_;
  std::optional<SwapStore> store_;
  BudgetProblem problem_;
  double nanoseconds_ = 0;
  std::vector<BufferId> streamable_;
  Bytes beside_arena_;        // What a step takes apart from it.
  std::vector<Bytes> fixed_;  // What is taken beside the arena, for each number of those streamed.
};

}  // namespace

Result<Fitted> FitTasks(TaskGraph& graph, const Devices& devices, const CompileOptions& options,
                        const FitResources& resources) {
  GR_ASSIGN(const SearchLimits limits, LimitsOf(options));
  return Fitter(graph, devices, options.granularity, limits, resources).Fit();
}

}  // namespace greenroom
