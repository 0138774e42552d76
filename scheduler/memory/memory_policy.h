#pragma once

#include <cstddef>

#include "base/bytes.h"

namespace greenroom {

// What a compilation may trade for memory. Under a budget it first tries to trade nothing, and is
// frugal only if that does not fit. No choice here changes a bit of the results.
struct MemoryPolicy {
  Bytes budget = Bytes::Unlimited();  // Of the first device.
  bool frugal = false;

  bool has_budget() const { return budget != Bytes::Unlimited(); }
  // Merged matmuls and updates need all their operands and results at once.
  bool merges_kernels() const { return !frugal; }
  // Buckets that have long arrived take the room of tensors.
  size_t collectives_in_flight(size_t most) const { return frugal ? 1 : most; }
  // With no budget, that is for a graph which is larger than the device.
  bool recomputes_and_swaps() const { return frugal || !has_budget(); }
  // The pool cannot count pages that lie in a file's mapping.
  bool reads_weights_in_place() const { return !has_budget(); }
};

}  // namespace greenroom
