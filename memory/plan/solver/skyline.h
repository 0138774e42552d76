#pragma once

#include <optional>
#include <span>

#include "memory/plan/solver/effort.h"
#include "memory/plan/solver/problem.h"

namespace greenroom::solver {

// Builds from the bottom up: the lowest stretch of the skyline gets the earliest item of `order`
// that lies within it, or rises to its lower neighbour if there is none. The time is near-linear
// however many items are live together. Gives nothing if the effort runs out.
std::optional<Packing> PlaceOnSkyline(const Problem& problem, std::span<const size_t> order,
                                      Effort& effort);

}  // namespace greenroom::solver
