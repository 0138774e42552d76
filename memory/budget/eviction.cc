#include "memory/budget/eviction.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

namespace greenroom {
namespace {

using Home = BudgetProblem::Home;

constexpr size_t kNever = std::numeric_limits<size_t>::max();
constexpr double kImpossible = std::numeric_limits<double>::infinity();
// These bound the recursion, the planning time and the length of the plan.
constexpr size_t kLargestNeighbourhood = 256;
constexpr size_t kMostVisits = 4'000'000;
constexpr size_t kMoreVisitsForEachTask = 2'000;
constexpr size_t kMostRunsForEachTask = 4;
// Within this much work, every price is worked out anew for each eviction.
constexpr size_t kFreeVisits = 500'000;
constexpr size_t kMoreFreeVisitsForEachTask = 200;
constexpr size_t kVisitsForAPrice = 8;
// Beyond it, the lowest of the old prices stands if it has not risen by more than this.
constexpr double kTolerance = 1.2;

// `now_` and all demands are indices of the problem's tasks. The invariant: a buffer that has a
// demand and is not in memory can be restored at any time up to that demand.
class Evictor {
 public:
  Evictor(const BudgetProblem& problem, Bytes target, EvictionPolicy policy)
      : problem_(problem),
        target_(target),
        policy_(policy),
        buffers_(problem.buffers.size()),
        last_repeat_(problem.tasks.size(), kNever) {
    std::vector<size_t> next_update(buffers_.size(), kNever);
    for (size_t id = problem.tasks.size(); id-- > 0;) {
      const BudgetProblem::Task& task = problem.tasks[id];
      for (const size_t buffer : task.writes) buffers_[buffer].producer = id;
      for (const size_t buffer : task.reads) {
        buffers_[buffer].readers.push_back(id);
        last_repeat_[id] = std::min(last_repeat_[id], next_update[buffer]);
      }
      for (const size_t buffer : task.updates) next_update[buffer] = id;
    }
    for (size_t id = 0; id < buffers_.size(); ++id) {
      buffers_[id].unread = buffers_[id].readers.size();
      buffers_[id].has_copy = problem.buffers[id].home == Home::kStored;
      buffers_[id].present = problem.buffers[id].home == Home::kElsewhere;
    }
  }

  std::optional<Evictions> Run() {
    for (; now_ < problem_.tasks.size(); ++now_) {
      if (!Execute(now_, BudgetPlan::Kind::kRun, 0)) return std::nullopt;
    }
    return std::move(result_);
  }

 private:
  struct State {
    size_t producer = kNever;
    std::vector<size_t> readers;     // The latest first.
    size_t unread = 0;               // How many of them are still to run.
    std::multiset<size_t> promises;  // When the tasks that restore dropped buffers will read it.
    size_t promised = kNever;        // If it was dropped, the time that it holds its inputs to.
    bool present = false;
    bool has_copy = false;  // In the swap store.
    int locks = 0;
    size_t since = 0;  // When it last came or went.
    size_t stamp = 0;
    bool restorable = false;  // What the appraisal of that stamp found.
    double price = 0;         // Of evicting it, as of the eviction `priced`.
    size_t priced = 0;
    bool swaps = false;  // Whether that is the price of a swap.
  };

  Bytes Size(size_t buffer) const { return problem_.buffers[buffer].size; }
  Home HomeOf(size_t buffer) const { return problem_.buffers[buffer].home; }
  size_t Time() const { return result_.tasks.size(); }

  size_t NextDemand(size_t buffer) const {
    const State& state = buffers_[buffer];
    return std::min(state.unread > 0 ? state.readers[state.unread - 1] : kNever,
                    state.promises.empty() ? kNever : *state.promises.begin());
  }
  bool DemandedFrom(size_t buffer, size_t time) const {
    const State& state = buffers_[buffer];
    return (state.unread > 0 && state.readers[0] >= time) ||
           (!state.promises.empty() && *state.promises.rbegin() >= time);
  }

  bool MayRepeat(size_t buffer, size_t time) const {
    const size_t producer = buffers_[buffer].producer;
    return HomeOf(buffer) == Home::kTransient && problem_.tasks[producer].repeatable &&
           time <= last_repeat_[producer];
  }

  bool Execute(size_t id, BudgetPlan::Kind kind, size_t depth) {
    const BudgetProblem::Task& task = problem_.tasks[id];
    if (depth > kLargestNeighbourhood || Time() > kMostRunsForEachTask * problem_.tasks.size())
      return false;
    for (const size_t buffer : task.reads) ++buffers_[buffer].locks;
    for (const size_t buffer : task.reads) {
      if (!buffers_[buffer].present && !Restore(buffer, depth)) return false;
    }
    // From here on this task is no longer among the demands on what it reads.
    for (const size_t buffer : task.reads)
      buffers_[buffer].unread -= kind == BudgetPlan::Kind::kRun ? 1 : 0;
    for (const size_t buffer : task.writes) {
      ++buffers_[buffer].locks;
      if (buffers_[buffer].present) Remove(buffer, Time());  // The new one takes its place.
      Promise(buffer, kNever);
    }
    for (const size_t buffer : task.writes) {
      const auto reuse = std::ranges::find_if(task.reuses, [&](const auto& pair) {
        const auto [write, read] = pair;
        return write == buffer && buffers_[read].present && HomeOf(read) != Home::kElsewhere &&
               buffers_[read].locks == 1 && NextDemand(read) == kNever;
      });
      if (reuse != task.reuses.end()) Remove(reuse->second, Time());
    }
    // The writes come first. If they were still absent, dropping one of their readers' results
    // would promise them again, and nothing would ever withdraw that.
    for (const size_t buffer : task.writes) Add(buffer);
    if (!MakeRoom(Bytes())) return false;

    result_.tasks.push_back({kind, id});
    for (const size_t buffer : task.writes) written_at_[buffer] = Time();
    for (const size_t buffer : task.updates) {
      if (HomeOf(buffer) != Home::kStored) continue;
      if (write_back_[buffer] != kNever) result_.swaps[write_back_[buffer]].firm = true;
      FinishWriteBack(buffer, Time() - 1);
      write_back_[buffer] = result_.swaps.size();
      result_.swaps.push_back({true, buffer, Time(), kNever});
    }
    for (const auto* list : {&task.reads, &task.writes}) {
      for (const size_t buffer : *list) {
        --buffers_[buffer].locks;
        SetPrice(buffer, 0);  // Its next use is another.
      }
    }
    for (const auto* list : {&task.reads, &task.writes}) {
      for (const size_t buffer : *list) RemoveIfDead(buffer);
    }
    return true;
  }

  bool Restore(size_t buffer, size_t depth) {
    State& state = buffers_[buffer];
    if (!state.has_copy) {
      return MayRepeat(buffer, now_) &&
             Execute(state.producer, BudgetPlan::Kind::kRepeat, depth + 1);
    }
    if (!MakeRoom(Size(buffer))) return false;
    result_.swaps.push_back({false, buffer, state.since, Time()});
    Add(buffer);
    return true;
  }

  void Add(size_t buffer) {
    buffers_[buffer].present = true;
    buffers_[buffer].since = Time();
    live_ += Size(buffer);
    if (HomeOf(buffer) == Home::kFixed || Size(buffer).empty()) return;
    candidates_.insert(buffer);
    by_price_.emplace(buffers_[buffer].price = 0, buffer);
  }

  void Remove(size_t buffer, size_t time) {
    State& state = buffers_[buffer];
    result_.stays.push_back({state.since, time, Size(buffer)});
    state.present = false;
    state.since = time;
    candidates_.erase(buffer);
    by_price_.erase({state.price, buffer});
    live_ -= Size(buffer);
    FinishWriteBack(buffer, time);
  }

  void FinishWriteBack(size_t buffer, size_t time) {
    if (write_back_[buffer] != kNever)
      result_.swaps[std::exchange(write_back_[buffer], kNever)].due = time;
  }

  void RemoveIfDead(size_t buffer) {
    const State& state = buffers_[buffer];
    if (state.present && state.locks == 0 && HomeOf(buffer) != Home::kElsewhere &&
        NextDemand(buffer) == kNever)
      Remove(buffer, Time());
  }

  // Makes the inputs of a dropped buffer's producer available at `time`; kNever withdraws that.
  void Promise(size_t buffer, size_t time) {
    std::vector<std::pair<size_t, size_t>> pending = {{buffer, time}};
    while (!pending.empty()) {
      const auto [dropped, when] = pending.back();
      pending.pop_back();
      const size_t before = std::exchange(buffers_[dropped].promised, when);
      if (before == when) continue;
      for (const size_t input : problem_.tasks[buffers_[dropped].producer].reads) {
        ++visits_;
        State& state = buffers_[input];
        if (before != kNever) state.promises.erase(state.promises.find(before));
        if (when != kNever) state.promises.insert(when);
        if (!state.present && !state.has_copy) pending.emplace_back(input, NextDemand(input));
        RemoveIfDead(input);
      }
    }
  }

  // What dropping one buffer leads to.
  struct Appraisal {
    size_t time = 0;
    double nanoseconds = 0;
    Bytes held;  // What would have to stay longer instead.
    size_t visited = 0;
  };

  bool CanRepeat(size_t buffer, double weight, Appraisal& appraisal) {
    const size_t producer = buffers_[buffer].producer;
    if (!MayRepeat(buffer, appraisal.time) || ++appraisal.visited > kLargestNeighbourhood)
      return false;
    appraisal.nanoseconds += weight * problem_.tasks[producer].nanoseconds;
    return std::ranges::all_of(problem_.tasks[producer].reads,
                               [&](size_t input) { return CanHave(input, appraisal); });
  }

  bool CanHave(size_t buffer, Appraisal& appraisal) {
    ++visits_;
    State& state = buffers_[buffer];
    if (std::exchange(state.stamp, stamp_) == stamp_) return state.restorable;
    const bool demanded = DemandedFrom(buffer, appraisal.time);
    const double weight = demanded ? policy_.neighbours : 1;
    state.restorable = true;
    if (HomeOf(buffer) == Home::kElsewhere || (state.present && demanded)) return true;
    if (state.has_copy) {
      appraisal.nanoseconds += weight * problem_.SwapNanoseconds(buffer);
    } else if (!CanRepeat(buffer, weight, appraisal)) {
      state.restorable = state.present;
      appraisal.held += Size(buffer);
    }
    return state.restorable;
  }

  // Adds the dropped buffers that wait to be computed from `buffer`.
  void AddDependants(size_t buffer, Appraisal& appraisal) {
    const State& state = buffers_[buffer];
    for (size_t i = state.unread; !state.promises.empty() && i < state.readers.size(); ++i) {
      const BudgetProblem::Task& reader = problem_.tasks[state.readers[i]];
      for (const size_t output : reader.writes) {
        ++visits_;
        State& next = buffers_[output];
        if (next.promised == kNever || std::exchange(next.stamp, stamp_) == stamp_) continue;
        appraisal.nanoseconds += policy_.neighbours * reader.nanoseconds;
        if (++appraisal.visited <= kLargestNeighbourhood) AddDependants(output, appraisal);
      }
    }
  }

  // In nanoseconds for each byte that it gains.
  double PriceOfDropping(size_t buffer) {
    ++stamp_;
    Appraisal appraisal{NextDemand(buffer)};
    if (!CanRepeat(buffer, 1, appraisal) || appraisal.held >= Size(buffer)) return kImpossible;
    AddDependants(buffer, appraisal);
    if (appraisal.visited > kLargestNeighbourhood) return kImpossible;
    return appraisal.nanoseconds / static_cast<double>((Size(buffer) - appraisal.held).count());
  }

  double PriceOfSwapping(size_t buffer) const {
    if (!problem_.swap_nanoseconds_per_byte || !(problem_.swaps_out || buffers_[buffer].has_copy))
      return kImpossible;
    return (buffers_[buffer].has_copy ? 1 : 2) * problem_.SwapNanoseconds(buffer) /
           static_cast<double>(Size(buffer).count());
  }

  void SetPrice(size_t buffer, double price) {
    if (price == buffers_[buffer].price) return;
    auto entry = by_price_.extract({std::exchange(buffers_[buffer].price, price), buffer});
    if (entry.empty()) return;
    entry.value().first = price;
    by_price_.insert(std::move(entry));
  }

  void Reprice(size_t buffer) {
    State& state = buffers_[buffer];
    if (std::exchange(state.priced, evictions_) == evictions_) return;
    visits_ += kVisitsForAPrice;
    if (state.locks > 0) return SetPrice(buffer, kImpossible);
    const double swap = PriceOfSwapping(buffer);
    const double drop = state.has_copy ? kImpossible : PriceOfDropping(buffer);
    // One that the present task is about to need is the last resort.
    const double distance = static_cast<double>(NextDemand(buffer) - now_);
    state.swaps = swap <= drop;
    SetPrice(buffer,
             std::min(swap, drop) * (distance > 0 ? std::pow(distance, -policy_.foresight) : 1e9));
  }

  // Reprices the candidates in turn, until the visits reach `limit`.
  void RepriceInTurn(size_t limit) {
    auto next = candidates_.upper_bound(cursor_);
    for (size_t seen = 0; seen < candidates_.size() && visits_ < limit; ++seen) {
      if (next == candidates_.end()) next = candidates_.begin();
      Reprice(cursor_ = *next++);
    }
  }

  // A price mostly rises while a buffer waits, as its neighbours go and its next use comes nearer.
  // So an old price serves as a bound, and only the lowest few need to be worked out again.
  size_t Cheapest() {
    while (!by_price_.empty()) {
      const auto [old, buffer] = *by_price_.begin();
      if (old == kImpossible) break;
      Reprice(buffer);
      if (buffers_[buffer].price <= kTolerance * old) return buffer;
    }
    return kNever;
  }

  size_t ChooseVictim() {
    const size_t most = kMostVisits + kMoreVisitsForEachTask * problem_.tasks.size();
    if (visits_ > most) return kNever;
    ++evictions_;
    RepriceInTurn(kFreeVisits + kMoreFreeVisitsForEachTask * now_);
    if (const size_t victim = Cheapest(); victim != kNever) return victim;
    RepriceInTurn(most);
    return Cheapest();
  }

  bool MakeRoom(Bytes needed) {
    while (live_ + needed > target_) {
      const size_t victim = ChooseVictim();
      if (victim == kNever) return false;
      Remove(victim, Time());
      if (!buffers_[victim].swaps) {
        Promise(victim, NextDemand(victim));
      } else if (!std::exchange(buffers_[victim].has_copy, true)) {
        result_.swaps.push_back({true, victim, written_at_[victim], Time()});
      }
    }
    return true;
  }

  const BudgetProblem& problem_;
  const Bytes target_;
  const EvictionPolicy policy_;
  std::vector<State> buffers_;
  std::vector<size_t> last_repeat_;  // For each task, the latest demand that a repeat can serve.
  std::vector<size_t> written_at_ = std::vector<size_t>(buffers_.size());
  std::vector<size_t> write_back_ = std::vector<size_t>(buffers_.size(), kNever);  // Not yet due.
  std::set<size_t> candidates_;  // Those in memory whose eviction would gain something.
  std::set<std::pair<double, size_t>> by_price_;  // The same.
  size_t evictions_ = 0;
  Bytes live_;
  size_t now_ = 0;
  size_t cursor_ = 0;
  size_t stamp_ = 0;
  size_t visits_ = 0;
  Evictions result_;
};

}  // namespace

std::optional<Evictions> Evict(const BudgetProblem& problem, Bytes target, EvictionPolicy policy) {
  return Evictor(problem, target, policy).Run();
}

}  // namespace greenroom
