// The arithmetic of a convolution and of its gradients, on packed float32.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace greenroom::cuda::emulated {

struct Convolution {
  using Floats = std::vector<float>;

  Floats Output(const Floats& input, const Floats& weights) const;
  // Of the weights if `other` is the input, and of the input if it is the weights.
  Floats Gradient(const Floats& dy, const Floats& other, bool of_weights) const;

  // Each has the axes (N, C, D, H, W); one of two dimensions has a depth of 1.
  std::vector<std::int64_t> x, w, y;
  std::array<std::int64_t, 3> pads = {0, 0, 0};
  std::array<std::int64_t, 3> strides = {1, 1, 1};
  std::array<std::int64_t, 3> dilations = {1, 1, 1};
};

}  // namespace greenroom::cuda::emulated
