// What pools and convolutions share. Activations are channels last from one layer to the next.
#pragma once

#include "device/cuda/device_code/window_parameters.h"
#include "device/cuda/kernels/kernels.h"

namespace greenroom::cuda {

// Whether the window kernels take the node's types and its number of spatial axes.
bool SupportsWindow(const Graph& graph, const Node& node);

// Without the addresses. Each thread gets `lanes` channels of the output.
WindowOperands DescribeWindow(const KernelRequest& request, const Dims& taps, int lanes);

}  // namespace greenroom::cuda
