#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "actors/run/executor.h"
#include "base/function_ref.h"
#include "graph/ir/graph.h"
#include "graph/passes/specialize.h"
#include "scheduler/build/build_kernels.h"
#include "scheduler/build/task_graph.h"
#include "scheduler/compile_options.h"
#include "scheduler/memory/fit.h"
#include "scheduler/report/report.h"

namespace greenroom {

// What is kept of a compilation with open sizes, to plan its memory again.
struct OpenProgram {
  TaskGraph tasks;  // They neither fill nor hold the weights.
  IdVector<BufferId, std::optional<std::weak_ptr<std::byte>>> weights;
  CompileReport report;
  std::uint64_t graph_digest = 0;
  bool could_be_leaner = false;  // A frugal compilation would differ.
};

// Compiles one graph into an immutable program, and that into a set of actors. Single use.
class GraphScheduler {
 public:
  // `devices` are the graph's leases: the chosen device's, then the host's if that is another.
  // The graph joins `weights`, which is on the same device.
  GraphScheduler(ActorRuntime& runtime, Devices devices, std::shared_ptr<WeightStore> weights,
                 const CompileOptions& options)
      : runtime_(runtime),
        devices_(std::move(devices)),
        accelerated_(devices_.size() > 1),
        weights_(std::move(weights)),
        options_(options),
        policy_{devices_.front()->allocator()->stats().limit} {}

  Result<std::unique_ptr<Executor>> Compile(Model model);
  // For a caller that launches the kernels itself. The inputs and outputs are on the first device,
  // and the model must have no variables.
  Result<std::unique_ptr<Program>> CompileWithoutActors(const Model& model);

  // Compile in two halves, for a stage that may be compiled again. Its constants must never change,
  // for its programs share them without comparing.
  Result<Graph> SpecializeStage(const Graph& stage, const Signature& signature, bool generalizes);
  // If the graph has open sizes, it plans for those that `planned_sizes` gives once all guards are
  // known, as TaskGraph::Resize takes them, and fills `open`.
  using PlannedSizes = FunctionRef<Result<std::vector<SizeValues>>()>;
  Result<std::unique_ptr<Executor>> CompileStage(Graph specialized, PlannedSizes planned_sizes,
                                                 OpenProgram& open);
  // Another program of the same kernels and weights, whose memory is planned for `sizes`.
  Result<std::unique_ptr<Executor>> PlanAgain(const OpenProgram& open, const SizeValues& sizes);

  // From the start, as when its first attempt is known not to fit.
  void BeFrugal() { policy_.frugal = policy_.has_budget(); }

  CompileReport TakeReport() { return std::move(report_); }

 private:
  Target target() const;
  Result<Graph> Lower(const Model& model);
  Result<std::unique_ptr<Executor>> CompileLowered(Graph graph, PlannedSizes planned_sizes,
                                                   OpenProgram& open);
  // Makes and fits the tasks, under the present policy.
  Result<Fitted> Attempt(Graph graph, PlannedSizes planned_sizes, TaskGraph& tasks,
                         OpenProgram& open);
  Result<TaskGraph> MakeTasks(Graph graph);
  void NoteLowering(const Graph& model, const Graph& graph);
  Status SettleNarrowWeights(Graph& graph);
  Status Distribute(Graph& graph);
  Status SelectKernels(Graph& graph);
  Status OptimizeForDevice(Graph& graph);
  Result<Residency> ChooseResidency(const Graph& graph) const;
  Result<TaskGraph> BuildTasks(Graph graph);
  Status ArrangeTasks(TaskGraph& tasks);
  Status ShareWeights(TaskGraph& tasks);
  Result<Fitted> AssignMemory(TaskGraph& tasks);
  Result<std::unique_ptr<Executor>> Link(TaskGraph& tasks, Fitted fitted);

  // Records the stage that has just ended.
  void Note(std::string stage, std::string outcome);

  ActorRuntime& runtime_;
  Devices devices_;
  const bool accelerated_;
  const std::shared_ptr<WeightStore> weights_;
  const CompileOptions& options_;
  MemoryPolicy policy_;
  bool could_be_leaner_ = false;
  bool has_actors_ = true;
  bool trusts_sources_ = false;
  std::uint64_t graph_digest_ = 0;
  std::optional<SwapStore> spill_;
  std::vector<std::shared_ptr<const Kernel>> packers_;
  CompileReport report_;
  std::chrono::steady_clock::time_point stage_start_ = std::chrono::steady_clock::now();
};

}  // namespace greenroom
