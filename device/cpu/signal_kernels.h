// The CPU's kernels for the ops of graph/signal_ops.h. CumSumKernel serves CumProd too.
#pragma once

#include "device/cpu/kernels.h"

namespace greenroom::cpu {

KernelDef RecurrenceKernel();
KernelDef FourierKernel();
KernelDef DeterminantKernel();
KernelDef CountNgramsKernel();

}  // namespace greenroom::cpu
