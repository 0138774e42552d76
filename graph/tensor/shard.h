#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "graph/tensor/layout.h"

namespace greenroom {

// A rank's part of a tensor: `count` positions along `axis`, from `start` on. All ranks' parts have
// one shape, so the last ones overlap where the axis does not split evenly. Its first `borrowed`
// positions are then an earlier rank's, and its own copies of them may hold anything.
struct Shard {
  size_t axis = 0;
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t borrowed = 0;

  Layout Within(const Layout& whole) const { return whole.Sliced(axis, start, count, 1); }
};

// Along the first of the axes that split best. Nothing if no part would be smaller than the whole.
inline std::optional<Shard> ShardOf(const Dims& dims, int rank, int ranks) {
  std::optional<Shard> best;
  double smallest = 1;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 0) return std::nullopt;
    const std::int64_t count = (dims[axis] + ranks - 1) / ranks;
    const double fraction = static_cast<double>(count) / static_cast<double>(dims[axis]);
    if (fraction >= smallest) continue;
    smallest = fraction;
    const std::int64_t start = std::min(rank * count, dims[axis] - count);
    best = {axis, start, count, std::min(rank * count - start, count)};
  }
  return best;
}

}  // namespace greenroom
