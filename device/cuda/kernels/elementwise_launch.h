#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "device/cuda/device_code/elementwise_parameters.h"
#include "device/cuda/kernels/grid.h"

namespace greenroom::cuda {

// A prepared run of an Expression that writes a kernel's output. Immutable.
class ElementwiseLaunch {
 public:
  struct Operand {
    std::optional<size_t> input;  // Which of the kernel's inputs it is; none for the output.
    DType dtype = DType::kFloat32;
    Layout layout;  // It broadcasts to the output's shape.
  };

  // `operands` has one entry for each input of the expression, and `output` is dense in some order.
  // Unsupported if the layouts need more than kElementwiseAxes axes together.
  static Result<ElementwiseLaunch> Prepare(Gpu& gpu, const Expression& expression,
                                           std::span<const Operand> operands,
                                           const Operand& output);

  Status operator()(const LaunchArgs& args) const;

 private:
  explicit ElementwiseLaunch(Grid grid) : grid_(std::move(grid)) {}

  Grid grid_;
  bool divides_ = false;  // Integers.
  ChainParameters<Expression::kMaxRegisters> parameters_{};
  std::vector<std::optional<size_t>> sources_;  // For each operand.
};

}  // namespace greenroom::cuda
