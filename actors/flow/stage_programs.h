#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/flow/block.h"

namespace greenroom {

class Executor;

// A stage, compiled for one set of inputs. Its program takes those that decide no shapes.
struct StageProgram {
  Executor* executor = nullptr;  // Null if nothing is left to run.
  // For each of the stage's outputs, its value if compilation found it. The program gives the
  // others.
  std::vector<std::optional<Tensor>> constants;
};

// Where the actors of a dynamic session get their programs. Thread-safe.
class StagePrograms {
 public:
  // One of the two.
  struct Choice {
    std::shared_ptr<const StageProgram> program;
    std::shared_ptr<const FlowBlock> parts;  // To run in the stage's place.
  };

  virtual ~StagePrograms() = default;

  // It may compile. With `whole`, the choice is a program.
  virtual Result<Choice> Find(const Graph& stage, std::span<const Tensor> inputs, bool whole) = 0;
  // Drops all but the last `kept` programs of each stage, and returns whether there were any.
  virtual bool Shrink(size_t kept) = 0;
};

}  // namespace greenroom
