// Our own matmul, for operands that change from launch to launch. Unlike oneDNN's it costs
// next to nothing to start, takes any strides, and applies any epilogue with the elementwise
// kernel's own arithmetic.
#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

// For a MatMul node of float32 or float64.
Result<BuiltKernel> BuildTiledMatMul(const KernelRequest& request, const Context& context);

}  // namespace greenroom::cpu
