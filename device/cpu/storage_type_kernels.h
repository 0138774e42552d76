#pragma once

#include "device/cpu/kernels.h"

namespace greenroom::cpu {

KernelDef DecodeKernel();
KernelDef EncodeKernel();

}  // namespace greenroom::cpu
