#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

KernelDef FusedAttentionKernel();

}  // namespace greenroom::cpu
