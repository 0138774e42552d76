#pragma once

#include "device/cpu/kernels.h"

namespace greenroom::cpu {

KernelDef FusedAttentionKernel();

}  // namespace greenroom::cpu
