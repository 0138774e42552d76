// The CPU's kernels for the ops of graph/kernel_ops/signal_ops.h. CumSumKernel serves CumProd too.
#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

KernelDef RecurrenceKernel();
KernelDef RecurrenceGradKernel();
KernelDef FourierKernel();
KernelDef DeterminantKernel();
KernelDef CofactorsKernel();
KernelDef CountNgramsKernel();

}  // namespace greenroom::cpu
