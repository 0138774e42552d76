#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "actors/flow/stage_programs.h"
#include "session/executable/compiled_stage.h"
#include "session/kept_weights.h"

namespace greenroom {

// The compilations of a model's stages: one for each, unless inputs have failed its guards. They
// share their weights. Thread-safe. `context` and `model` must outlive it.
class StageTable final : public StagePrograms {
 public:
  // `model` is the outermost block, and runs are held to `inputs`.
  StageTable(const ProgramContext& context, const FlowBlock& model,
             const std::vector<InputSpec>& inputs, KeptWeights weights);

  Result<std::shared_ptr<const StageProgram>> Resize(const Graph& stage,
                                                     std::span<const Tensor> inputs) override;
  bool Shrink(size_t kept) override;

  // Whether the last compilation of `stage` is planned for the upper ends of its ranges.
  bool CoversRanges(const Graph& stage) const;
  size_t compilations() const;
  // The last program of each stage, in the order of the stages' first uses.
  PlannedPrograms Latest() const;
  // Those, with their guards.
  std::string Describe() const;
  PlannedPrograms All() const;

 private:
  using Compilations = std::list<std::unique_ptr<CompiledStage>>;  // The last used comes first.

  void Expect(const FlowBlock& block);
  Result<std::shared_ptr<const StageProgram>> ResizeLocked(const Graph& stage,
                                                           std::span<const Tensor> inputs);
  Result<std::shared_ptr<const StageProgram>> Compile(const Graph& stage,
                                                      std::span<const Tensor> inputs, bool frugal);
  std::vector<const CompiledStage*> LatestLocked() const;
  bool ShrinkLocked(size_t kept);
  void Retire(Compilations& compilations, size_t kept);
  void DropRetired();

  const ProgramContext& context_;
  // The model, if it is one stage. Its programs write every output, as a run's buffers need.
  const Graph* const sole_stage_;
  const KeptWeights weights_;

  mutable std::mutex mutex_;
  // By the names of values: what the model declares, or the stage that computes them has found.
  std::map<std::string, InputSpec> expected_;
  std::vector<const Graph*> order_;
  std::unordered_map<const Graph*, Compilations> stages_;
  PlannedPrograms retired_;  // They may still have runs.
  std::set<std::string> fallbacks_;
  size_t compilations_ = 0;
};

}  // namespace greenroom
