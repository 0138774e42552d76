// The plans that fit a budget, acted out on hashes.

#include "memory/budget/budget_planner.h"

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <random>
#include <set>

#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

using Home = BudgetProblem::Home;
using Kind = BudgetPlan::Kind;

BudgetProblem RandomProblem(std::mt19937& random) {
  BudgetProblem problem;
  if (random() % 2 == 0) problem.swap_nanoseconds_per_byte = 100;
  constexpr size_t kVariables = 4;
  for (size_t i = 0; i < kVariables; ++i)
    problem.buffers.push_back({Bytes(50), problem.swap_nanoseconds_per_byte && i % 2 == 0
                                              ? Home::kStored
                                              : Home::kElsewhere});
  for (int i = 0; i < 50; ++i) {
    BudgetProblem::Task task{.nanoseconds = static_cast<double>(random() % 100'000),
                             .repeatable = random() % 8 != 0};
    const size_t count = problem.buffers.size();
    const std::set<size_t> reads = {count - 1, random() % count, random() % kVariables};
    task.reads.assign(reads.begin(), reads.end());
    if (random() % 12 == 0) task = {.reads = task.reads, .updates = {task.reads[0]}};
    for (size_t outputs = task.updates.empty() ? 1 + random() % 2 : 0; outputs > 0; --outputs) {
      task.writes.push_back(problem.buffers.size());
      problem.buffers.push_back(
          {Bytes(1 + random() % 100), random() % 15 == 0 ? Home::kFixed : Home::kTransient});
    }
    problem.tasks.push_back(std::move(task));
  }
  return problem;
}

// Values are hashes of their history. Returns what each task read when it first ran and what the
// variables end as, and the most bytes that must be in memory at once.
std::pair<std::vector<size_t>, Bytes> Interpret(const BudgetProblem& problem,
                                                const BudgetPlan& plan) {
  struct Stay {
    size_t lower, upper, buffer;
  };
  std::vector<size_t> memory(problem.buffers.size());
  std::vector<size_t> store = memory;
  std::vector<size_t> stay_of(memory.size());
  std::vector<Stay> stays(1);
  std::vector<size_t> seen;
  // One past the action that last swapped each buffer out, and that the tasks have waited for.
  std::vector<size_t> leaving(memory.size());
  size_t awaited = 0;
  for (size_t time = 0; time < plan.actions.size(); ++time) {
    const auto& [kind, subject, after] = plan.actions[time];
    for (const size_t action : after) awaited = std::max(awaited, action + 1);
    if (kind == Kind::kSwapOut) leaving[subject] = time + 1;
    const auto arrive = [&](size_t buffer, size_t value) {
      memory[buffer] = value;
      stay_of[buffer] = stays.size();
      stays.push_back({time, time, buffer});
    };
    const auto read = [&](size_t buffer) {
      REQUIRE((stay_of[buffer] > 0) == (problem.buffers[buffer].home != Home::kElsewhere));
      stays[stay_of[buffer]].upper = time;
      return memory[buffer];
    };
    if (kind == Kind::kSwapIn) arrive(subject, store[subject]);
    if (kind == Kind::kSwapOut) store[subject] = read(subject);
    if (kind == Kind::kSwapIn || kind == Kind::kSwapOut) continue;
    const BudgetProblem::Task& task = problem.tasks[subject];
    REQUIRE((kind == Kind::kRun || task.repeatable));
    size_t hash = subject + 1;
    for (const size_t buffer : task.reads) hash = hash * 1'000'003 + read(buffer);
    for (const size_t buffer : task.writes) arrive(buffer, hash + buffer);
    for (const size_t buffer : task.updates) {
      REQUIRE(leaving[buffer] <= awaited);
      memory[buffer] = hash;
    }
    if (kind == Kind::kRun) seen.push_back(hash);
  }
  for (size_t id = 0; id < 4; ++id)
    seen.push_back(problem.buffers[id].home == Home::kStored ? store[id] : memory[id]);
  Bytes peak;
  for (size_t time = 0; time < plan.actions.size(); ++time) {
    if (plan.actions[time].kind == Kind::kSwapOut) continue;
    Bytes live;
    for (size_t i = 1; i < stays.size(); ++i) {
      if (stays[i].lower <= time && time <= stays[i].upper)
        live += problem.buffers[stays[i].buffer].size;
    }
    peak = std::max(peak, live);
  }
  return {seen, peak};
}

TEST_CASE("a budget plan gives every task the values that it would have had, within the target") {
  int repeats = 0;
  int swaps = 0;
  for (unsigned seed = 0; seed < 160; ++seed) {
    std::mt19937 random(seed);
    const BudgetProblem problem = RandomProblem(random);
    const auto expected =
        Interpret(problem, PlanBudget(problem, Bytes::Unlimited()).value_or(BudgetPlan())).first;
    REQUIRE(expected.size() == problem.tasks.size() + 4);
    for (const std::uint64_t tenths : {10, 8, 6, 4}) {
      CAPTURE(seed, tenths);
      const Bytes target(PeakWithoutEviction(problem).count() * tenths / 10);
      const std::optional<BudgetPlan> plan = PlanBudget(problem, target);
      REQUIRE((plan || tenths < 10));
      if (!plan) continue;
      const auto [seen, peak] = Interpret(problem, *plan);
      REQUIRE(seen == expected);
      REQUIRE(peak <= target);
      repeats += static_cast<int>(
          std::ranges::count(plan->actions, Kind::kRepeat, &BudgetPlan::Action::kind));
      swaps += static_cast<int>(
          std::ranges::count(plan->actions, Kind::kSwapIn, &BudgetPlan::Action::kind));
    }
  }
  CHECK(repeats > 100);
  CHECK(swaps > 100);
}

// A forward pass with skips and several results to a task, and a backward pass that reads them. Its
// tasks are cheap beside a swap or dear, so that plans mix the two.
BudgetProblem RandomTrainingStep(std::mt19937& random) {
  BudgetProblem problem{.buffers = {4, {Bytes(40), Home::kStored}},
                        .swap_nanoseconds_per_byte = 1 + random() % 1000};
  const auto add = [&](const std::set<size_t>& reads) {
    BudgetProblem::Task task{.reads = {reads.begin(), reads.end()},
                             .nanoseconds = static_cast<double>(1 << random() % 20),
                             .repeatable = random() % 5 != 0};
    for (size_t outputs = 1 + random() % 3; outputs > 0; --outputs) {
      task.writes.push_back(problem.buffers.size());
      problem.buffers.push_back({Bytes(1 + random() % 100)});
    }
    problem.tasks.push_back(std::move(task));
  };
  for (size_t layers = 5 + random() % 20; layers > 0; --layers) {
    const size_t last = problem.buffers.size() - 1;
    add({last, last - random() % std::min<size_t>(last, 6), random() % 4});
  }
  for (size_t layer = problem.tasks.size(); layer-- > 0;) {
    const BudgetProblem::Task& forward = problem.tasks[layer];
    add({problem.buffers.size() - 1, forward.writes[random() % forward.writes.size()],
         forward.reads[random() % forward.reads.size()]});
  }
  for (size_t variable = 0; variable < 4; ++variable)
    problem.tasks.push_back(
        {.reads = {variable, problem.buffers.size() - 1}, .updates = {variable}});
  return problem;
}

TEST_CASE("training steps that swap and repeat tasks with several results keep their values") {
  int mixed = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const BudgetProblem problem = RandomTrainingStep(random);
    const auto [expected, peak] =
        Interpret(problem, PlanBudget(problem, Bytes::Unlimited()).value_or(BudgetPlan()));
    const auto [smallest, floor] =
        Interpret(problem, PlanSmallestBudget(problem).value_or(BudgetPlan()));
    CAPTURE(seed);
    REQUIRE(smallest == expected);
    for (std::uint64_t eighths = 1; eighths < 8; ++eighths) {
      const Bytes target(floor.count() + (peak - floor).count() * eighths / 8);
      const std::optional<BudgetPlan> plan = PlanBudget(problem, target);
      if (!plan) continue;
      const auto [seen, live] = Interpret(problem, *plan);
      REQUIRE(seen == expected);
      REQUIRE(live <= target);
      const auto has = [&](Kind kind) {
        return std::ranges::count(plan->actions, kind, &BudgetPlan::Action::kind) > 0;
      };
      mixed += static_cast<int>(has(Kind::kRepeat) && has(Kind::kSwapOut));
    }
  }
  CHECK(mixed > 300);
}

// Each task of the second half reads one result of the first, in reverse.
BudgetProblem Hourglass(size_t layers) {
  BudgetProblem problem{.buffers = {2 * layers + 1, {Bytes(1)}}};
  problem.buffers[0].home = Home::kElsewhere;
  for (size_t i = 0; i < 2 * layers; ++i) {
    problem.tasks.push_back(
        {.reads = {i}, .writes = {i + 1}, .nanoseconds = 1, .repeatable = true});
    if (i > layers) problem.tasks.back().reads.push_back(2 * layers - i);
  }
  return problem;
}

TEST_CASE("a step that keeps 20,000 tensors is planned in half of that memory") {
  constexpr size_t kLayers = 20'000;
  const std::optional<BudgetPlan> plan = PlanBudget(Hourglass(kLayers), Bytes(kLayers / 2));
  REQUIRE(plan);
  CHECK(plan->extra_nanoseconds < kLayers * 0.6);
}

TEST_CASE("the smallest plan of a long step has a few actions for each task") {
  BudgetProblem problem = Hourglass(2'000);
  if (GENERATE(false, true)) problem.swap_nanoseconds_per_byte = 1;
  const BudgetPlan plan = PlanSmallestBudget(problem).value_or(BudgetPlan());
  CHECK(plan.actions.size() > problem.tasks.size());
  CHECK(plan.actions.size() < 20 * problem.tasks.size());
}

}  // namespace
}  // namespace greenroom::test
