#pragma once

#include "device/cuda/launch_target.h"
#include "device/kernel.h"

namespace greenroom::cuda {

// Device::Supports and Device::BuildKernel. The GPU's context is current during BuildKernel, and
// `cudnn` is a handle that this thread may use for queries until it returns.
bool HasKernel(const Graph& graph, const Node& node);
Result<BuiltKernel> BuildKernel(const KernelRequest& request, Gpu& gpu, cudnnHandle_t cudnn);

}  // namespace greenroom::cuda
