// What the kernels that take indices share.
#pragma once

#include <algorithm>
#include <span>

#include "device/cuda/device_code/gather_parameters.h"
#include "device/cuda/kernels/kernels.h"

namespace greenroom::cuda {

// Without the addresses.
inline IndexTuples TuplesFor(std::span<const std::int64_t> sizes) {
  IndexTuples tuples{.depth = static_cast<int>(sizes.size())};
  std::ranges::copy(sizes, tuples.sizes);
  return tuples;
}

inline FaultFields FaultFieldsOf(const LaunchArgs& args) {
  IndexFault* const fault = TargetOf(args).index_fault();
  return {&fault->raised, &fault->index, &fault->size};
}

// The axes of `indices` walk `data`, except that an index gives the place on one further axis.
inline Layout WalkWithIndex(const Layout& data, const Dims& indices, std::int64_t axis) {
  Layout walk{indices, data.strides};
  walk.strides[axis] = 0;
  walk.dims.push_back(data.dims[axis]);
  walk.strides.push_back(data.strides[axis]);
  return walk;
}

}  // namespace greenroom::cuda
