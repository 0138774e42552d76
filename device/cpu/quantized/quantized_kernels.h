// The kernels of graph/kernel_ops/quantized_ops.h.
#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

KernelDef IntegerGemmKernel();
KernelDef IntegerAddKernel();
KernelDef DynamicQuantizeKernel();
KernelDef BlockMatMulKernel();

// For an IntegerConv with a group for each channel.
BuiltKernel BuildIntegerDepthwise(const KernelRequest& request, const Context& context);

}  // namespace greenroom::cpu
