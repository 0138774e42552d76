#include "tests/cuda/emulated_engine.h"
#include "tests/support/budget_sweep.h"

namespace greenroom::test {
namespace {

// The device's memory comes in pages of 2 MiB, so the tensors cannot be tiny.
TEST_CASE(
    "training that swaps to pinned memory keeps its bits, and breaks no rule of the runtime") {
  const cuda::EmulatedGpus gpus({.delay_seed = 11});
  const auto engine_with = [&](Bytes budget) {
    return EmulatedEngine(gpus, {.threads = 2, .memory_budget = budget});
  };
  const DeepTrainer trainer{.layers = 14, .batch = 2048, .width = 32};
  CheckBudgetSweep(trainer, engine_with, "cuda", 80);
  const Session tight = Ok(
      engine_with(Bytes::MiB(6)).Compile(trainer.Build(), {.device = "cuda", .cuda_graphs = true}));
  CHECK(tight.Describe().find("SwapIn") != std::string::npos);
}

}  // namespace
}  // namespace greenroom::test
