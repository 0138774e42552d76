#pragma once

#include <memory>
#include <string>
#include <vector>

#include "actors/flow/flow_executor.h"
#include "session/dynamic/stage_cache.h"

namespace greenroom {

// What a dynamic session has in the place of one program. Thread-safe.
class DynamicGraph {
 public:
  // Whether the model, with what `options` fix, cannot be one program.
  static Result<bool> IsNeeded(const Model& model, const CompileOptions& options);

  // It compiles the first stage if the inputs' shapes are fixed, so that its errors come now.
  static Result<std::unique_ptr<DynamicGraph>> Create(const std::shared_ptr<EngineState>& engine,
                                                      const std::shared_ptr<WeightStore>& weights,
                                                      const Devices& devices, const Model& model,
                                                      const CompileOptions& options);

  DynamicGraph(const std::shared_ptr<EngineState>& engine,
               const std::shared_ptr<WeightStore>& weights, const Devices& devices,
               std::shared_ptr<const FlowBlock> block, std::vector<InputSpec> inputs,
               const CompileOptions& options);
  DynamicGraph(const DynamicGraph&) = delete;
  DynamicGraph& operator=(const DynamicGraph&) = delete;
  ~DynamicGraph();

  // An input needs storage only if it decides shapes, and without that nothing is compiled.
  Status CompileFirstStage(const std::vector<Tensor>& inputs);

  // The statements, and the last program of each stage.
  std::string Describe() const;

  const std::shared_ptr<const FlowBlock> block;
  StageCache cache;
  FlowExecutor executor;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> variables;

 private:
  // For the host's access. Variables get their memory with the first program, which knows what a
  // budget leaves for them; if there has been none yet, they get it now.
  Status PlaceVariables();

  const std::shared_ptr<WeightStore> weights_;
  CompiledGraph variables_alone_;
};

}  // namespace greenroom
