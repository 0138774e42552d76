// Control flow, sequences and optionals in a graph that has to be one program.
#pragma once

#include <functional>
#include <vector>

#include "graph/passes/known_sequences.h"

namespace greenroom {

// Whether a Model's graph has variables or gradients. A failure between two stages would leave its
// step half done, with no word of it, and a gradient sees only its own stage.
bool MustBeOneProgram(const Graph& model);

// Lowers the branch that is taken, and each iteration of a loop. So it refuses a node unless what
// decides that follows from constants and shapes.
class FlowUnroller {
 public:
  using Values = std::vector<ValueId>;
  // Lowers a subgraph that is given all its inputs, and returns its outputs.
  using LowerBody = std::function<Result<Values>(const Graph&, const Values& inputs)>;

  FlowUnroller(Emitter& emit, LowerBody lower_body)
      : emit_(emit), sequences_(emit), lower_body_(std::move(lower_body)) {}

  // For a node of the kind kFlow. `inputs` include the captures.
  Result<Values> Lower(const Node& node, const Values& inputs);
  const KnownSequences& sequences() const { return sequences_; }

 private:
  using Body = FunctionRef<Result<Values>(size_t subgraph, Values arguments)>;

  Result<Values> Call(const Subgraph& body, Values arguments, const Values& node_inputs);
  Status If(OpContext& op, Body body);
  Status Loop(OpContext& op, Body body);
  Status Scan(OpContext& op, Body body);
  Status SequenceMap(OpContext& op, Body body);

  Emitter& emit_;
  KnownSequences sequences_;
  LowerBody lower_body_;
  size_t calls_ = 0;
};

}  // namespace greenroom
