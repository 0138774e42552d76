// A graph as a list of statements, for when one program cannot run it.
//
// A stage is a part that can be one program once the shapes of its inputs, and the values of those
// that decide shapes, are known. Between the stages stand control flow and the ops on sequences and
// optionals. All of it is immutable.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace greenroom {

struct FlowBlock;
using RegisterId = Id<struct RegisterTag>;

// Where a statement finds a value. With neither a register nor a constant, it is left out.
struct Source {
  RegisterId place;
  bool is_last_use = false;
  std::optional<Tensor> constant;

  bool present() const { return place.valid() || constant; }
};

struct Statement {
  enum class Kind : std::uint8_t { kStage, kIf, kLoop, kScan, kSequenceMap, kValueOp };
  static constexpr size_t kKinds = 6;
  struct Body {
    std::shared_ptr<const FlowBlock> block;
    size_t first_capture = 0;  // As in a Subgraph.
    size_t captures = 0;
  };

  Kind kind = Kind::kStage;
  std::vector<Source> inputs;
  std::vector<RegisterId> outputs;  // Invalid for one that nothing reads.

  // Of a stage. It is a Model's graph, except that the types of its inputs are open.
  std::shared_ptr<const Graph> stage;

  // Of any other statement. The node's values mean nothing here, and it has no subgraphs.
  Node node;
  std::vector<Body> bodies;

  // How many inputs the op itself has. The captures follow.
  size_t own_inputs() const { return bodies.empty() ? inputs.size() : bodies[0].first_capture; }
};

struct FlowBlock {
  size_t registers = 0;
  std::vector<RegisterId> inputs;  // Invalid for one that nothing reads.
  std::vector<Statement> statements;
  std::vector<Source> outputs;
  // As in a Graph.
  std::vector<InputSpec> input_specs;
  std::vector<std::optional<InputSpec>> output_specs;
  // It is one stage, which has the block's own inputs and outputs.
  bool is_one_stage = false;
};

}  // namespace greenroom
