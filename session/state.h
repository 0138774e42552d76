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
// The same, on the device of `weights`.
Result<Devices> LeaseBeside(const WeightStore& weights, DeviceRegistry& registry, GraphId graph);
void WarnOfFallbacks(const Logger& logger, const DeviceName& device,
                     const std::vector<std::string>& ops);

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
  std::shared_ptr<Device> swap_files;
  std::string swap_directory;
};

class Executable;

// A graph's id in the engine's registry. Its leases end with it.
struct GraphRegistration {
  explicit GraphRegistration(std::shared_ptr<EngineState> owner)
      : engine(std::move(owner)), id(engine->registry.NewGraphId()) {}
  GraphRegistration(const GraphRegistration&) = delete;
  GraphRegistration& operator=(const GraphRegistration&) = delete;
  ~GraphRegistration();

  const std::shared_ptr<EngineState> engine;
  const GraphId id;
};

struct Session::State : GraphRegistration {
  explicit State(std::shared_ptr<EngineState> owner);
  ~State();

  // A null `weights` starts a new one, on the device of `options`.
  static Result<Session> Create(const std::shared_ptr<EngineState>& engine,
                                std::shared_ptr<WeightStore> weights, Model model,
                                const CompileOptions& options);

  Status RunToEnd(const std::shared_ptr<greenroom::Run>& run) const;
  // Comes before the host's access to a variable of the store, or with a null `name` to all.
  Status ReachVariables(const std::string* name) const;

  CompileOptions options;
  std::shared_ptr<WeightStore> weights;
  std::vector<std::shared_ptr<Allocator>> pools;  // The chosen device's comes first.
  std::unique_ptr<Executable> executable;
  // That of the first program, if it was compiled before any run.
  std::shared_ptr<const CompileReport> report;
};

}  // namespace greenroom
