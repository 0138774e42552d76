// Describes layouts in the structs of device_code/geometry.h.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

#include "device/cuda/device_code/geometry.h"
#include "device/slabs.h"
#include "graph/tensor/layout.h"

namespace greenroom::cuda {

static_assert(kAllAxes == kMaxRank);

inline std::int64_t DivideRoundingUp(std::int64_t number, std::int64_t divisor) {
  return (number + divisor - 1) / divisor;
}

// How many elements of `dtype` a vector holds.
inline int LanesOf(DType dtype) { return kVectorBytes / static_cast<int>(SizeOf(dtype)); }

Divisor MakeDivisor(std::int64_t value);

// For `elements` in rows of `row_length`.
Groups MakeGroups(std::int64_t elements, std::int64_t row_length, int lanes);

inline constexpr std::int64_t kWholeLines = std::numeric_limits<std::int64_t>::max();

// Teams that are as large as it takes to hold a part of a line in registers, if a block allows. No
// member gets more than `most_vectors`; longer lines are cut into parts.
Teams MakeTeams(const Slabs& slabs, int lanes, std::int64_t most_vectors);

// Puts `layouts`, which share their dims, in the order of the last one's memory, with as few axes
// as possible.
void AlignAxesToLast(std::span<Layout> layouts);

// These two take the last axis of `layout` as the columns. The others must fit in kAxes.
template <int kAxes>
Shape<kAxes> RowsOf(const Layout& layout) {
  Shape<kAxes> shape{.rank = static_cast<int>(layout.rank()) - 1};
  std::transform(layout.dims.begin(), layout.dims.end() - 1, shape.sizes, MakeDivisor);
  return shape;
}

template <int kAxes>
Strides<kAxes> StridesOf(const Layout& layout) {
  Strides<kAxes> strides{.column = layout.strides.back()};
  std::copy(layout.strides.begin(), layout.strides.end() - 1, strides.rows);
  return strides;
}

}  // namespace greenroom::cuda
