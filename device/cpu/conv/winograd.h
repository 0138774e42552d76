// 3 x 3 convolutions and their gradients by Winograd's method, for weights that change from launch
// to launch. See winograd_loops.h. Everything but the weights of the first two is channels last.
#pragma once

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

// For a Conv, ConvInputGrad or ConvWeightGrad: whether the method applies and saves work.
bool SuitsWinograd(const KernelRequest& request);
Result<BuiltKernel> BuildWinograd(const KernelRequest& request, const Context& context);

}  // namespace greenroom::cpu
