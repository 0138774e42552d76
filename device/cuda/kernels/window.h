// What pools, convolutions and their gradients share. Activations are channels last from one layer
// to the next.
#pragma once

#include "device/cuda/device_code/window_parameters.h"
#include "device/cuda/kernels/kernels.h"

namespace greenroom::cuda {

// Whether the window kernels take the node's types and its number of spatial axes.
bool SupportsWindow(const Graph& graph, const Node& node);

// The forward op that `node` is, or is a gradient of.
struct Window {
  const Node& node;
  DType dtype;
  Dims input;
  Dims output;
  Dims taps;

  // Without the addresses. Each thread gets `lanes` channels of the output, or of dx.
  WindowOperands Operands(int lanes) const;
  WindowGradientParameters Gradient(int lanes) const;

  Dims Weights() const;  // Of a convolution.
};

// For a pool, a convolution, or a gradient of either. ConvTranspose counts as ConvInputGrad.
Window WindowOf(const KernelRequest& request);

// A plan with every operand channels last, but for a bias.
KernelPlan ChannelsLastPlan(const KernelRequest& request, std::string implementation);

}  // namespace greenroom::cuda
