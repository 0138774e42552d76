#pragma once

#include <cstdint>
#include <vector>

#include "device/kernel.h"

namespace greenroom {

// For a Concat whose output lies in `output`: the part of it that each input fills.
inline std::vector<Layout> ConcatParts(const KernelRequest& request, const Layout& output) {
  const auto axis = static_cast<size_t>(request.node.Int("axis"));
  std::vector<Layout> parts;
  std::int64_t filled = 0;
  for (const Layout& input : request.layouts) {
    parts.push_back(output.Sliced(axis, filled, input.dims[axis], 1));
    filled += input.dims[axis];
  }
  return parts;
}

}  // namespace greenroom
