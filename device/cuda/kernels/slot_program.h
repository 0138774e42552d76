#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "device/cuda/device_code/elementwise_parameters.h"
#include "graph/ir/expression.h"

namespace greenroom::cuda {

// An Expression with its registers mapped to the elementwise kernel's few slots.
struct SlotProgram {
  std::vector<size_t> inputs;  // Those that are read, in the order of their slots.
  std::vector<ElementwiseStep> steps;

  // Nothing if too many values are live at once, or an opcode has no meaning in the compute type.
  static std::optional<SlotProgram> From(const Expression& expression);
};

}  // namespace greenroom::cuda
