#pragma once

#include <optional>
#include <span>

#include "memory/plan/solver/effort.h"
#include "memory/plan/solver/problem.h"

namespace greenroom::solver {

// Puts the items, in `order`, each at the lowest offset that is free for its whole life. Gives
// nothing if the effort runs out, or if the free space is in too many pieces to keep track of.
std::optional<Packing> PlaceFirstFit(const Problem& problem, std::span<const size_t> order,
                                     Effort& effort);

}  // namespace greenroom::solver
