#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "actors/flow/stage_programs.h"
#include "graph/passes/specialize.h"
#include "session/state.h"

namespace greenroom {

struct CompiledStage : StageProgram {
  explicit CompiledStage(std::shared_ptr<EngineState> engine) : compiled(std::move(engine)) {}

  CompiledGraph compiled;
};

// The programs of a dynamic session: for each stage, those that were used last. They are one
// weights, and so share their weights. A program that is dropped from here lives until its runs
// end. Thread-safe. The stages must outlive it.
class StageCache final : public StagePrograms {
 public:
  // `model` is the outermost block. With `isolates`, it may run a stage in parts; see
  // IsolateChanges.
  StageCache(std::shared_ptr<EngineState> engine, std::shared_ptr<WeightStore> weights,
             CompileOptions options, const FlowBlock& model, bool isolates);

  Result<Choice> Find(const Graph& stage, std::span<const Tensor> inputs, bool whole) override;
  bool Shrink(size_t kept) override;

  // The last program of each stage, in the order of the stages' first uses.
  std::vector<std::shared_ptr<const CompiledStage>> Latest() const;
  std::vector<std::shared_ptr<const CompiledStage>> All() const;

 private:
  // The bytes that tell inputs apart, and where each input's end.
  struct Signature {
    std::string bytes;
    std::vector<size_t> ends;

    std::string_view Of(size_t input) const;
  };
  struct Entry {
    std::string key;
    std::shared_ptr<const CompiledStage> program;
  };
  // Parts that suit the inputs which are as in `seen` wherever they are `steady`.
  struct Isolation {
    Signature seen;
    std::vector<bool> steady;
    std::shared_ptr<const FlowBlock> parts;
  };
  struct Shelf {
    std::list<Entry> entries;  // The last used comes first.
    std::vector<Isolation> isolations;
    // The rest belongs to whoever holds `compiling_`.
    bool is_part = false;
    Signature last_compiled;
    IdVector<ValueId, ValueFacts> last_facts;
  };

  static Signature Sign(const Graph& stage, std::span<const Tensor> inputs);
  Shelf& ShelfOf(const Graph& stage);
  Choice Recall(Shelf& shelf, const Signature& signature, bool whole);
  Result<std::shared_ptr<const CompiledStage>> Compile(const Graph& stage,
                                                       std::span<const Tensor> inputs,
                                                       IdVector<ValueId, ValueFacts>* facts);
  void Isolate(const Graph& stage, Shelf& shelf, const Signature& signature,
               const IdVector<ValueId, ValueFacts>& facts);

  const std::shared_ptr<EngineState> engine_;
  const std::shared_ptr<WeightStore> weights_;
  const CompileOptions options_;
  const bool isolates_;
  // The model, if it is one stage. Its programs write every output, as a run's buffers need.
  const Graph* const sole_stage_;

  std::mutex compiling_;  // Taken before `mutex_`.
  std::set<std::string> fallbacks_;

  mutable std::mutex mutex_;
  std::list<Shelf> shelves_;
  std::unordered_map<const Graph*, Shelf*> shelf_of_;
};

}  // namespace greenroom
