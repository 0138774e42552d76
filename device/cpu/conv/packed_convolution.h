// Our own kernels for a float32 Conv whose weights are constant. They write channels last.
#pragma once

#include "device/cpu/gemm/pack_panels.h"
#include "device/cpu/runtime/kernels.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cpu {

// For one group: a packed matmul, with the pixels themselves or with their unfolded windows.
BuiltKernel BuildPackedConvolution(const KernelRequest& request, const Context& context);

// Where SuitsWinograd: that method, with weights that are transformed once.
BuiltKernel BuildPackedWinograd(const KernelRequest& request, const Context& context);

// For a group of each channel, in one or two dimensions.
bool SuitsDepthwise(const KernelRequest& request);
BuiltKernel BuildDepthwise(const KernelRequest& request, const Context& context);

KernelDef SeparableConvolutionKernel();

// Weights of [output channel, input channel, taps...] as [taps..., input channel, output channel].
Layout TapsThenChannels(const Layout& weights);
inline constexpr WeightOrder kTapsThenChannels{TapsThenChannels, "taps"};

// A plan in which the input, the output and the epilogue's operands are channels last.
inline KernelPlan ChannelsLastPlan(const KernelRequest& request, std::string implementation) {
  KernelPlan plan = DensePlan(request, std::move(implementation));
  plan.inputs[0] = Layout::ChannelsLast(request.input(0).dims);
  plan.outputs[0] = Layout::ChannelsLast(request.output().dims);
  for (size_t i = 1; i < request.node.expression.inputs; ++i) {
    plan.inputs[kernel_op::kFirstEpilogueInput + i - 1] = plan.outputs[0];
  }
  return plan;
}

}  // namespace greenroom::cpu
