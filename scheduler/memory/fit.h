#pragma once

#include <functional>
#include <optional>

#include "base/status.h"
#include "scheduler/compile_options.h"
#include "scheduler/memory/evict_tasks.h"
#include "scheduler/memory/memory_policy.h"
#include "scheduler/memory/plan_memory.h"

namespace greenroom {

struct Fitted {
  Schedule schedule;
  MemoryPlan plan;
  double slowdown =
      1;  // The time with repeats and swaps over that without, by the kernels' estimates.
};

struct FitResources {
  int compute_streams = 1;
  int threads = 1;
  // Called only if it is needed. It may add a type of memory to the devices.
  std::function<std::optional<SwapStore>()> open_store;
  Bytes other_step;  // As in MemoryLimit.
  MemoryPolicy policy;
};

// Assigns streams and plans memory within the budgets. It gives up what costs least first: parallel
// branches, which hold their tensors side by side; then it recomputes and swaps, and so changes
// `graph`. A large training step recomputes what is nearly free even if it fits. The budget that a
// refusal names is one that it accepts, as it does any larger one.
Result<Fitted> FitTasks(TaskGraph& graph, const Devices& devices, const CompileOptions& options,
                        const FitResources& resources);

}  // namespace greenroom
