#pragma once

#include <functional>
#include <string>

#include "scheduler/memory/budgets.h"
#include "tests/support/deep_trainer.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {

// The budget that a refusal names.
inline Bytes NamedBudget(const Status& refusal) {
  Fails(refusal, StatusCode::kOutOfMemory, {"Largest tensors", "smallest budget"});
  return BudgetNamedIn(refusal).value_or(Bytes());
}

// Trains at budgets from the floor, which must be under `floor_percent` of the unlimited peak, up
// to that peak.
inline void CheckBudgetSweep(const DeepTrainer& trainer,
                             const std::function<Engine(Bytes budget)>& engine_with,
                             const std::string& device, std::uint64_t floor_percent) {
  const Model model = trainer.Build();
  const CompileOptions options{.device = device};
  Session unlimited = Ok(engine_with(Bytes::Unlimited()).Compile(model, options));
  const Numbers expected = trainer.Train(unlimited);
  REQUIRE(expected[2] < expected[0]);
  const Bytes peak = unlimited.stats().peak_bytes;
  const Status refusal = engine_with(Bytes(1)).Compile(model, options).status();
  Fails(refusal, StatusCode::kOutOfMemory, {"The floor is set by node"});
  const Bytes floor = NamedBudget(refusal);
  REQUIRE(floor.count() < peak.count() * floor_percent / 100);

  constexpr std::uint64_t kBudgets = 5;
  for (std::uint64_t i = 0; i < kBudgets; ++i) {
    const Bytes budget(floor.count() + (peak - floor).count() * i / kBudgets);
    CAPTURE(device, budget.count());
    const Engine engine = engine_with(budget);
    Session session = Ok(engine.Compile(model, options));
    CHECK(session.stats().planned_slowdown > 1);
    CHECK(session.Describe().find("predicted time") != std::string::npos);
    REQUIRE(trainer.Train(session) == expected);
    CHECK(session.stats().peak_bytes == session.stats().planned_bytes);
    CHECK(StatsOf(engine, device).peak_reserved <= budget);
  }
}

}  // namespace greenroom::test
