#include "memory/plan/solver/portfolio.h"

#include <array>
#include <bit>
#include <future>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <system_error>

#include "memory/plan/solver/squeaky_wheel.h"
#include "memory/plan/solver/valley_search.h"
#include "memory/plan/solver/window_repair.h"

namespace greenroom::solver {
namespace {

constexpr size_t kDeadEndsPerAttempt = 50;
constexpr std::uint64_t kDiscountForProgress = 8;

// A part to lower, with heights counted from its base.
struct Task {
  size_t part = 0;
  Height goal = 0;
  Height best = 0;
};

// The best packings so far. Any thread may call it.
class Standings {
 public:
  Standings(std::span<const Part> parts, std::span<Packing> packings, Height goal)
      : parts_(parts), packings_(packings), goal_(goal) {
    for (size_t part = 0; part < parts.size(); ++part) by_top_.emplace(Top(part), part);
    Review();
  }

  const std::atomic<bool>& finished() const { return finished_; }

  std::optional<Task> Next() {
    const std::scoped_lock lock(mutex_);
    if (finished_) return std::nullopt;
    const size_t part = by_top_.rbegin()->second;
    return Task{part, goal_ - parts_[part].base, packings_[part].height};
  }

  Packing Best(size_t part) {
    const std::scoped_lock lock(mutex_);
    return packings_[part];
  }

  // An equal one is taken too, so that the repairs do not keep meeting the same obstacles.
  void Offer(size_t part, Packing packing) {
    const std::scoped_lock lock(mutex_);
    if (packing.height > packings_[part].height) return;
    by_top_.erase({Top(part), part});
    packings_[part] = std::move(packing);
    by_top_.emplace(Top(part), part);
    Review();
  }

  void RuleOut(size_t part, Height height) {
    const std::scoped_lock lock(mutex_);
    goal_ = std::max(goal_, parts_[part].base + height + 1);
    Review();
  }

 private:
  Height Top(size_t part) const { return parts_[part].base + packings_[part].height; }
  void Review() { finished_ = by_top_.empty() || by_top_.rbegin()->first <= goal_; }

  std::mutex mutex_;
  std::span<const Part> parts_;
  std::span<Packing> packings_;
  Height goal_;
  std::set<std::pair<Height, size_t>> by_top_;
  std::atomic<bool> finished_ = false;
};

// 1, 1, 2, 1, 1, 2, 4, ... for `turn` from 1: Luby's lengths for restarts.
size_t Luby(size_t turn) {
  while (!std::has_single_bit(turn + 1)) turn -= std::bit_floor(turn) - 1;
  return (turn + 1) / 2;
}

// One thread's methods for one part. The one that has had the least work goes next, and work that
// lowered the packing counts for less.
class Methods {
 public:
  Methods(const Problem& problem, size_t thread, Random& random, Effort& effort)
      : problem_(problem),
        random_(random),
        effort_(effort),
        wheel_(problem, 3 * thread, random, effort),
        repair_(problem, random, effort) {
    effort.Spend(100 * problem.items.size());
    // An exact attempt looks at every section for each item, so it waits until the other methods
    // have had that much.
    const std::uint64_t attempt = problem.items.size() * problem.sections();
    spent_[kExactAtGoal] = spent_[kExactBelowBest] =
        PartialPacking::CanHold(problem) ? attempt : kNever;
  }

  // Frees the only state that is not linear in the part's size.
  void Rest() { exact_.reset(); }

  void TakeTurn(const Task& task, Standings& standings) {
    const auto method = static_cast<Method>(std::ranges::min_element(spent_) - spent_.begin());
    const std::uint64_t before = effort_.spent();
    std::optional<Packing> packing;
    if (method == kWheel) {
      packing = wheel_.Turn(task.goal);
    } else if (method == kRepair) {
      packing = repair_.Lower(standings.Best(task.part), task.goal);
    } else {
      const Height height = method == kExactAtGoal ? task.goal : DrawHeight(task);
      if (!exact_) exact_.emplace(problem_, std::vector<Pin>(), random_, effort_);
      ValleySearch::Outcome outcome =
          exact_->Attempt(height, kDeadEndsPerAttempt * Luby(++attempts_[method]));
      if (outcome.impossible) standings.RuleOut(task.part, height);
      packing = std::move(outcome.packing);
    }
    const bool improved = packing && packing->height < task.best;
    if (packing) standings.Offer(task.part, std::move(*packing));
    spent_[method] += (effort_.spent() - before) / (improved ? kDiscountForProgress : 1);
  }

 private:
  enum Method : std::uint8_t { kExactAtGoal, kExactBelowBest, kWheel, kRepair, kMethods };
  static constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();

  // Bold steps make fast progress, and only the smallest can prove that there is none to make.
  Height DrawHeight(const Task& task) {
    const std::uint64_t halvings = 1 + random_.Below(6);
    return task.best - 1 - (halvings == 6 ? 0 : (task.best - 1 - task.goal) >> halvings);
  }

  const Problem& problem_;
  Random& random_;
  Effort& effort_;
  SqueakyWheel wheel_;
  WindowRepair repair_;
  std::optional<ValleySearch> exact_;
  std::array<std::uint64_t, kMethods> spent_{};
  std::array<size_t, 2> attempts_{};
};

void Work(std::span<const Part> parts, Standings& standings, const Budget& budget, size_t thread) {
  Effort effort(budget.work / budget.threads, budget.deadline, &standings.finished());
  Random random(thread);
  std::map<size_t, Methods> methods;
  auto current = methods.end();
  while (!effort.Exhausted()) {
    const std::optional<Task> task = standings.Next();
    if (!task) break;
    if (current != methods.end() && current->first != task->part) current->second.Rest();
    current =
        methods.try_emplace(task->part, parts[task->part].problem, thread, random, effort).first;
    current->second.TakeTurn(*task, standings);
  }
}

}  // namespace

void Improve(std::span<const Part> parts, std::span<Packing> packings, Height goal,
             const Budget& budget) {
  Standings standings(parts, packings, goal);
  if (standings.finished()) return;
  // Futures carry an exception, such as a lack of memory, back to the caller.
  std::vector<std::future<void>> others;
  for (size_t thread = 1; thread < budget.threads; ++thread) {
    try {
      others.push_back(
          std::async(std::launch::async, [&, thread] { Work(parts, standings, budget, thread); }));
    } catch (const std::system_error&) {
      break;  // The threads that did start do the same search.
    }
  }
  Work(parts, standings, budget, 0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace greenroom::solver
