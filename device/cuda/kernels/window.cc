#include "device/cuda/kernels/window.h"

#include <algorithm>

#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {

bool SupportsWindow(const Graph& graph, const Node& node) {
  return TakesOneFloatType(graph, node) &&
         graph.type(node.inputs[0]).dims.size() <= 2 + kWindowAxes;
}

WindowOperands DescribeWindow(const KernelRequest& request, const Dims& taps, int lanes) {
  const Dims& in = request.input(0).dims;
  const Dims& out = request.output().dims;
  WindowOperands operands{.dtype = request.output().dtype,
                          .groups = MakeGroups(ElementCount(out), out[1], lanes),
                          .input_channels = in[1]};
  std::ranges::fill(operands.axes, WindowAxis{MakeDivisor(1), 1, 1, 1, 1, 0});
  for (size_t i = 0; i < taps.size(); ++i) {
    const auto attribute = [&](std::string_view key) {
      return static_cast<int>(request.node.Ints(key)[i]);
    };
    operands.axes[kWindowAxes - taps.size() + i] = {.output = MakeDivisor(out[2 + i]),
                                                    .input = static_cast<int>(in[2 + i]),
                                                    .taps = static_cast<int>(taps[i]),
                                                    .stride = attribute("strides"),
                                                    .dilation = attribute("dilations"),
                                                    .padding = attribute("pads_begin")};
  }
  return operands;
}

}  // namespace greenroom::cuda
