// What the public classes hide.
#pragma once

#include <memory>

#include "actors/executor.h"
#include "actors/runtime.h"
#include "base/logger.h"
#include "device/registry.h"
#include "scheduler/report.h"
#include "session/engine.h"

namespace greenroom {

struct EngineState {
  EngineState(int threads, const EngineOptions& options)
      : logger(options.log_level),
        runtime(std::make_shared<WorkerPool>(threads)),
        registry({runtime.workers(), options.memory_budget, options.allow_tf32}) {}

  const Logger logger;
  ActorRuntime runtime;
  DeviceRegistry registry;
};

struct Session::State {
  explicit State(std::shared_ptr<EngineState> owner)
      : engine(std::move(owner)), graph(engine->registry.NewGraphId()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    executor.reset();
    const Status cleared = engine->registry.ClearGraph(graph);
    if (!cleared.ok()) engine->logger.Warning(cleared.message());
  }

  // A null `family` starts a new one, on the device of `options`.
  static Result<Session> Compile(const std::shared_ptr<EngineState>& engine,
                                 std::shared_ptr<Family> family, const Model& model,
                                 const CompileOptions& options);

  const std::shared_ptr<EngineState> engine;
  const GraphId graph;
  std::unique_ptr<Executor> executor;
  CompileReport report;
};

}  // namespace greenroom
