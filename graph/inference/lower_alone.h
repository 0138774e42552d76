// Lowers one node of a Model's graph apart from the others, to learn the types of its results.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/status.h"
#include "graph/ir/graph.h"
#include "graph/shape/symbols.h"

namespace greenroom {

// What an op's definition can know of a value.
struct ValueFacts {
  SymbolicType type;
  ValueKind kind = ValueKind::kComputed;  // The result of an update counts as a variable.
  std::optional<Tensor> constant;
  std::optional<Shape> sizes;  // Its elements, where those are open sizes.
  bool foldable = false;       // It has neither here, but compilation may work out its elements.

  bool has_elements() const { return constant || sizes; }
};

// One for each input or output. It is empty for one that is left out, or not known.
using OperandFacts = std::vector<std::optional<ValueFacts>>;

// Uses the op's own definition, so an error is one that compilation would give for these inputs.
// Where compilation knows more, as it does of folded values and of ranks, the results are empty
// instead. `symbols` are those of the inputs' open sizes, or null, and get the guards.
Result<OperandFacts> LowerAlone(const Node& node, const OperandFacts& inputs,
                                const std::shared_ptr<Symbols>& symbols);

}  // namespace greenroom
