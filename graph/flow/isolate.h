#pragma once

#include <optional>

#include "graph/flow/block.h"
#include "graph/passes/specialize.h"

namespace greenroom {

// Cuts a stage into parts that two of its specialisations have alike, and parts in which they
// differ. When a decoder's cache grows by a token, only its attention differs, and that is the same
// in each layer: parts that are equal become one stage, so a new shape compiles a few dozen nodes.
//
// The block computes what the stage does for any inputs. There is none if little would be saved.
std::optional<FlowBlock> IsolateChanges(const Graph& stage,
                                        const IdVector<ValueId, ValueFacts>& one,
                                        const IdVector<ValueId, ValueFacts>& other);

}  // namespace greenroom
