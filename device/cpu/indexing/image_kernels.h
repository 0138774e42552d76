// The kernels for the ops of graph/kernel_ops/image_ops.h.
#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

KernelDef SizesKernel();
KernelDef ResizeFilterKernel();
KernelDef GridSampleKernel();
KernelDef RoiAlignKernel();
KernelDef MaxRoiPoolKernel();
KernelDef GridSampleInputGradKernel();
KernelDef GridSampleGridGradKernel();
KernelDef RoiAlignGradKernel();
KernelDef MaxRoiPoolGradKernel();
KernelDef CountTrueKernel();
KernelDef NonZeroKernel();
KernelDef NumberRowsKernel();
KernelDef NonMaxSuppressionKernel();

}  // namespace greenroom::cpu
