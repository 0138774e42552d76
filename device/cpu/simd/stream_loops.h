// Loops that stream through flat arrays: optimizer updates and random numbers.
#pragma once

#include <cstdint>

#include "graph/kernel_ops/philox.h"

namespace greenroom::cpu {

// For float and double, vectorised for this processor.
template <class T>
struct StreamLoops {
  static StreamLoops Get();

  // `variables` are in the order of the op's inputs.
  using Update = void (*)(T* const* variables, const T* gradient, const T* rates,
                          std::int64_t count);
  Update adam;
  Update momentum;

  // For the `count` positions from `first` on: their draws, or what Dropout multiplies them by.
  void (*draw)(const RandomStream& stream, std::int64_t first, std::int64_t count, T* out);
  void (*dropout_factors)(const RandomStream& stream, std::int64_t first, std::int64_t count,
                          float ratio, T* out);
};

}  // namespace greenroom::cpu
