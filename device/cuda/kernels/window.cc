#include "device/cuda/kernels/window.h"

#include <algorithm>

#include "device/cuda/kernels/make_geometry.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {

bool SupportsWindow(const Graph& graph, const Node& node) {
  return TakesOneFloatType(graph, node) &&
         graph.type(node.inputs[0]).dims.size() <= 2 + kWindowAxes;
}

Window WindowOf(const KernelRequest& request) {
  const Node& node = request.node;
  const DType dtype = request.input(0).dtype;
  const Dims& first = request.input(0).dims;
  const Dims& result = request.output().dims;
  const auto spatial = [](const Dims& weights) { return Dims(weights.begin() + 2, weights.end()); };
  if (node.op == kernel_op::kConv)
    return {node, dtype, first, result, spatial(request.input(1).dims)};
  if (node.op == kernel_op::kConvInputGrad || node.op == kernel_op::kConvTranspose) {
    return {node, dtype, result, first, spatial(request.input(1).dims)};
  }
  if (node.op == kernel_op::kConvWeightGrad) {
    return {node, dtype, request.input(1).dims, first, spatial(result)};
  }
  const bool backward =
      node.op == kernel_op::kMaxPoolGrad || node.op == kernel_op::kAveragePoolGrad;
  return {node, dtype, backward ? result : first, backward ? first : result,
          node.Ints("kernel_shape")};
}

WindowOperands Window::Operands(int lanes) const {
  WindowOperands operands{.dtype = dtype,
                          .groups = MakeGroups(ElementCount(output), output[1], lanes),
                          .input_channels = input[1]};
  std::ranges::fill(operands.axes, WindowAxis{MakeDivisor(1), 1, 1, 1, 1, 0});
  for (size_t i = 0; i < taps.size(); ++i) {
    const auto attribute = [&](std::string_view key) {
      return static_cast<int>(node.Ints(key)[i]);
    };
    operands.axes[kWindowAxes - taps.size() + i] = {.output = MakeDivisor(output[2 + i]),
                                                    .input = static_cast<int>(input[2 + i]),
                                                    .taps = static_cast<int>(taps[i]),
                                                    .stride = attribute("strides"),
                                                    .dilation = attribute("dilations"),
                                                    .padding = attribute("pads_begin")};
  }
  return operands;
}

WindowGradientParameters Window::Gradient(int lanes) const {
  WindowGradientParameters parameters{.window = Operands(lanes),
                                      .groups = MakeGroups(ElementCount(input), input[1], lanes)};
  for (int i = 0; i < kWindowAxes; ++i) {
    parameters.inputs[i] = MakeDivisor(std::max(parameters.window.axes[i].input, 1));
    parameters.strides[i] = MakeDivisor(parameters.window.axes[i].stride);
  }
  return parameters;
}

Dims Window::Weights() const {
  Dims dims = taps;
  dims.insert(dims.begin(), {output[1], input[1] / node.Int("group")});
  return dims;
}

KernelPlan ChannelsLastPlan(const KernelRequest& request, std::string implementation) {
  KernelPlan plan = DensePlan(request, std::move(implementation));
  for (Layout& input : plan.inputs) {
    if (input.rank() > 2) input = Layout::ChannelsLast(input.dims);
  }
  plan.outputs[0] = Layout::ChannelsLast(request.output().dims);
  return plan;
}

}  // namespace greenroom::cuda
