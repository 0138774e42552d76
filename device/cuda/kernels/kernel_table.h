#pragma once

#include "device/cuda/cudnn/cudnn_plans.h"
#include "device/cuda/launch_target.h"
#include "device/kernel.h"

namespace greenroom::cuda {

// Kernels may keep `gpu`. `cudnn` is a handle that this thread may use until its kernel is built.
struct BuildContext {
  Gpu& gpu;
  CudnnPlans& cudnn_plans;
  cudnnHandle_t cudnn;
};

// Device::Supports and Device::BuildKernel. The GPU's context is current during BuildKernel.
bool HasKernel(const Graph& graph, const Node& node);
Result<BuiltKernel> BuildKernel(const KernelRequest& request, const BuildContext& context);

}  // namespace greenroom::cuda
