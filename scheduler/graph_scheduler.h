#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "actors/executor.h"
#include "graph/graph.h"
#include "scheduler/compile_options.h"
#include "scheduler/report.h"
#include "scheduler/task_graph.h"

namespace greenroom {

// Compiles one graph into an immutable program, and that into a set of actors. Single use.
class GraphScheduler {
 public:
  // `devices` are the graph's residences: the chosen device's, then the host's if that is another.
  GraphScheduler(ActorRuntime& runtime, Devices devices, const CompileOptions& options)
      : runtime_(runtime), devices_(std::move(devices)), options_(options) {}

  Result<std::unique_ptr<Executor>> Compile(const Model& model);

  const CompileReport& report() const { return report_; }

 private:
  Result<Graph> Optimize(const Model& model);
  Status SelectKernels(Graph& graph);
  Status OptimizeForDevice(Graph& graph);
  Result<std::unique_ptr<Program>> Lower(Graph graph);
  Result<std::unique_ptr<Executor>> LinkActors(std::unique_ptr<Program> program);

  // Records the stage that has just ended.
  void Note(std::string stage, std::string outcome);

  ActorRuntime& runtime_;
  const Devices devices_;
  const CompileOptions& options_;
  CompileReport report_;
  std::chrono::steady_clock::time_point stage_start_ = std::chrono::steady_clock::now();
};

}  // namespace greenroom
