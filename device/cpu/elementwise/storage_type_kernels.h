#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

KernelDef DecodeKernel();
KernelDef EncodeKernel();

}  // namespace greenroom::cpu
