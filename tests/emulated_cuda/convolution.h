// The arithmetic of cuDNN's convolution and of its gradients, in float32:
//   y = activation(alpha * (x convolved with w) + beta * z + bias).
#pragma once

#include <array>
#include <cstdint>

#include "tests/emulated_cuda/dense_math.h"

namespace greenroom::cuda::emulated {

// Each tensor has the axes (N, C, D, H, W); one of two dimensions has a depth of 1.
struct Convolution {
  // Only as the operation that is executing.
  void operator()() const;

  DeviceTensor x, w, y, z;
  DeviceTensor bias;  // Spread over the shape of y. There is none if its address is 0.
  std::array<std::int64_t, 3> pads = {0, 0, 0};
  std::array<std::int64_t, 3> strides = {1, 1, 1};
  std::array<std::int64_t, 3> dilations = {1, 1, 1};
  std::int64_t groups = 1;
  float alpha = 1;
  float beta = 0;        // With 0, z is not read.
  bool flipped = false;  // A true convolution, and not a cross-correlation.
  bool tf32 = false;
  bool relu = false;
  bool relu_keeps_nan = true;
  Workspace workspace;
};

// Writes alpha times the gradient of x or of w, given that of y in the place of y.
struct ConvolutionGradient {
  // Only as the operation that is executing.
  void operator()() const;

  Convolution forward;
  bool of_weights = false;
};

}  // namespace greenroom::cuda::emulated
