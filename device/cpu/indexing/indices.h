// Indices that come from the data, which may count from the end of their axis.
#pragma once

#include <cstdint>

#include "base/errors.h"
#include "graph/tensor/tensor_type.h"

namespace greenroom::cpu {

// The i-th of `count` indices addresses an axis of sizes[i % sizes.size()].
inline Status CheckIndices(const std::int64_t* indices, std::int64_t count, const Dims& sizes) {
  for (std::int64_t i = 0; i < count;) {
    for (const std::int64_t size : sizes) {
      const std::int64_t index = indices[i++];
      if (index < -size || index >= size) {
        return Failed("index {} is out of range for an axis of size {}", index, size);
      }
    }
  }
  return {};
}

inline std::int64_t FromStart(std::int64_t index, std::int64_t size) {
  return index < 0 ? index + size : index;
}

// The row-major position that `indices` name among axes of `sizes`, inside the `outer`-th of those.
inline std::int64_t FlatIndex(std::int64_t outer, const std::int64_t* indices, const Dims& sizes) {
  for (const std::int64_t size : sizes) outer = outer * size + FromStart(*indices++, size);
  return outer;
}

}  // namespace greenroom::cpu
