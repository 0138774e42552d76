// The CPU's kernels for the ops of graph/kernel_ops/tabular_ops.h.
#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

KernelDef LookupKernel();
KernelDef StringEqualKernel();
KernelDef ParseNumberKernel();
KernelDef TreeEnsembleKernel();
KernelDef CoupleProbabilitiesKernel();

}  // namespace greenroom::cpu
