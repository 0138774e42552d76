#pragma once

#include <map>
#include <memory>
#include <string>

#include "graph/flow/block.h"
#include "graph/ir/emitter.h"

namespace greenroom {

// Whether a Model's graph has control flow, sequences, optionals, or ops whose sizes depend on
// data.
bool HasFlow(const Graph& model);

// Cuts a Model's graph into as few stages as it allows, and its subgraphs likewise. The inputs that
// `constants` names are not among the block's.
Result<std::shared_ptr<const FlowBlock>> PlanBlocks(const Graph& model,
                                                    const std::map<std::string, Tensor>& constants,
                                                    const Evaluator& evaluator);

}  // namespace greenroom
