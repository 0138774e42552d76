#pragma once

#include <cstdint>

#include "graph/tensor/layout.h"

namespace greenroom {

// A dense tensor as [outer, length, inner], where `length` covers some neighbouring axes.
struct Slabs {
  Layout layout;
  Dims order;
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;

  // The arrangement nearest to `given` in which `axes` are neighbours, and innermost if asked.
  static Slabs Around(const Layout& given, const Dims& axes, bool innermost = false);
};

}  // namespace greenroom
