#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "actors/flow/stage_programs.h"
#include "graph/shape/signature.h"
#include "session/executable/planned_program.h"

namespace greenroom {

// One compilation of a stage, which serves all inputs that pass its guards. Other sizes only resize
// it. Its memory is planned again if they do not fit, or have far outgrown the plan.
// Not thread-safe. `context` must outlive it.
class CompiledStage {
 public:
  struct Request {
    const Graph& stage;
    std::span<const InputSpec> expected;  // As for Signature::For.
    std::span<const Tensor> inputs;
    // Otherwise the outputs that follow from sizes and constants are left to the host.
    bool writes_every_output = false;
    bool frugal = false;
  };

  static Result<std::unique_ptr<CompiledStage>> Compile(const ProgramContext& context,
                                                        const Request& request);
  explicit CompiledStage(const ProgramContext& context) : context_(context) {}

  // Null if it does not serve the inputs. Plans that it gives up go to `retired`.
  Result<std::shared_ptr<const StageProgram>> Resize(std::span<const Tensor> inputs,
                                                     PlannedPrograms& retired);
  // Gives up all plans but the last one used.
  void Trim(PlannedPrograms& retired);

  const PlannedPrograms& plans() const { return plans_; }
  const std::shared_ptr<PlannedProgram>& latest() const { return latest_; }
  // What a later stage may expect of its outputs.
  const std::vector<InputSpec>& outputs() const { return outputs_; }
  // Whether its first plan is for the largest sizes that its symbols can have.
  bool covers_ranges() const { return covers_ranges_; }
  bool could_be_leaner() const { return open_.could_be_leaner; }
  std::string DescribeGuards() const;

 private:
  struct HostOutput {
    std::optional<Tensor> constant;
    std::optional<Shape> sizes;
    TensorType type;
  };

  bool has_budget() const;
  Status Build(const Request& request, bool generalizes);
  Status TakeHostOutputs(Graph& graph);
  void NoteOutputs(const Graph& graph);
  Result<std::vector<SizeValues>> SizesToPlan(const Dims& symbols);
  Result<std::shared_ptr<const Sizes>> Place(const SizeValues& values, PlannedPrograms& retired);
  Result<bool> Suits(const Program& program, const Sizes& sizes) const;

  const ProgramContext& context_;
  Signature signature_;
  bool missed_example_ = false;
  bool covers_ranges_ = false;
  std::vector<InputSpec> outputs_;
  std::vector<HostOutput> host_outputs_;
  OpenProgram open_;
  PlannedPrograms plans_;  // The fastest first.
  std::shared_ptr<PlannedProgram> latest_;
  Dims latest_symbols_;
  std::shared_ptr<const StageProgram> latest_program_;
};

}  // namespace greenroom
