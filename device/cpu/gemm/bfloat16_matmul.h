#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

// For a MatMul of bfloat16 tensors with neither a bias nor an epilogue. It sums in float32 and
// rounds once, and never widens more than a block of either side.
BuiltKernel BuildBfloat16MatMul(const KernelRequest& request, const Context& context);

}  // namespace greenroom::cpu
