#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/flow/block.h"

namespace greenroom {

class Executor;
struct Sizes;

// A stage, ready for one set of inputs. Its program takes those that decide no shapes.
struct StageProgram {
  std::shared_ptr<Executor> executor;  // Null if nothing is left to run.
  std::shared_ptr<const Sizes> sizes;  // For Run::sizes.
  // For each of the stage's outputs, its value if that follows from sizes and constants. The
  // program gives the others.
  std::vector<std::optional<Tensor>> constants;
};

// Where the actors of a block get their programs. Thread-safe.
class StagePrograms {
 public:
  virtual ~StagePrograms() = default;

  // It compiles the stage if no compilation so far serves the inputs.
  virtual Result<std::shared_ptr<const StageProgram>> Resize(const Graph& stage,
                                                             std::span<const Tensor> inputs) = 0;
  // Drops all but the last `kept` compilations of each stage, and returns whether there were any.
  virtual bool Shrink(size_t kept) = 0;
};

}  // namespace greenroom
