// What the public classes hide.
#pragma once

#include <memory>

#include "actors/run/executor.h"
#include "actors/system/runtime.h"
#include "base/errors.h"
#include "base/float_mode.h"
#include "base/fork_witness.h"
#include "base/logger.h"
#include "device/registry.h"
#include "scheduler/report/report.h"
#include "session/eager/single_ops.h"
#include "session/engine.h"

namespace greenroom {

// The graph's leases: on the chosen device, and then on the host if that is another.
Result<Devices> Lease(DeviceRegistry& registry, GraphId graph, const DeviceName& chosen);
void WarnOfFallbacks(const Logger& logger, const DeviceName& device, const CompileReport& report);

// In a forked child, only `witness` may be used.
struct EngineState {
  EngineState(const EngineOptions& options, const DeviceEnvironment& environment)
      : logger(options.log_level, options.log_sink),
        runtime(environment.workers),
        registry(environment),
        ops(runtime, registry, logger, options) {}

  // Calls `body` unless this is a forked child, and lets no exception out.
  template <class Body>
  auto Guarded(const Body& body) const -> decltype(body()) {
    GR_TRY(witness.Check());
    const DefaultFloatMode float_mode;  // It may fold constants, pack weights or launch an op.
    return CatchExceptions(body);
  }

  // For whatever single ops could disturb, or be disturbed by.
  Status DrainOps() {
    return Guarded([&] { return ops.Drain(); });
  }

  const ForkWitness witness{};
  const Logger logger;
  ActorRuntime runtime;
  DeviceRegistry registry;
  SingleOps ops;
  std::shared_ptr<Device> swap_files;  // Null without a swap directory.
};

class DynamicGraph;
class GraphScheduler;

// One program, with its memory on the engine's devices.
struct CompiledGraph {
  explicit CompiledGraph(std::shared_ptr<EngineState> owner)
      : engine(std::move(owner)), graph(engine->registry.NewGraphId()) {}
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;
  ~CompiledGraph();

  // Sets `executor` to what `compile` makes with a scheduler for the weight store's device.
  Status Compile(const std::shared_ptr<WeightStore>& weights, const CompileOptions& options,
                 FunctionRef<Result<std::unique_ptr<Executor>>(GraphScheduler&)> compile);

  const std::shared_ptr<EngineState> engine;
  const GraphId graph;
  std::unique_ptr<Executor> executor;
  CompileReport report;
};

struct Session::State : CompiledGraph {
  explicit State(std::shared_ptr<EngineState> owner);
  ~State();

  // A null `weights` starts a new one, on the device of `options`.
  static Result<Session> Create(const std::shared_ptr<EngineState>& engine,
                                std::shared_ptr<WeightStore> weights, Model model,
                                const CompileOptions& options);

  void Submit(const std::shared_ptr<greenroom::Run>& run) const;
  Status RunToEnd(const std::shared_ptr<greenroom::Run>& run) const;
  // Comes before the host's access to a variable of the store, or with a null `name` to all.
  Status ReachVariables(const std::string* name) const;

  bool records_trace = false;
  std::shared_ptr<WeightStore> weights;
  std::vector<std::shared_ptr<Allocator>> pools;  // The chosen device's comes first.
  // In the place of `executor`. The report is then that of the first stage, if it was compiled.
  std::unique_ptr<DynamicGraph> dynamic;
};

}  // namespace greenroom
