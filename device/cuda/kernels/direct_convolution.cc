#include "device/cuda/kernels/direct_convolution.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "device/cuda/kernels/epilogue.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/window.h"

namespace greenroom::cuda {
namespace {

struct Bounds {
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
};

// If the node's expression does no more than clip.
std::optional<Bounds> ClippingBounds(const Node& node) {
  const std::optional<SimpleEpilogue> simple = SimpleEpilogue::Of(node);
  if (!simple || simple->adds_residual) return std::nullopt;
  const Instruction& activation = simple->activation;
  if (activation.opcode == Opcode::kIdentity) return Bounds();
  if (activation.opcode == Opcode::kRelu) return Bounds{.lowest = 0};
  if (activation.opcode == Opcode::kClip) return Bounds{activation.alpha, activation.beta};
  return std::nullopt;
}

}  // namespace

bool DirectConvolution::IsDepthwise(const KernelRequest& request) {
  const Dims& weights = request.input(1).dims;
  return weights[1] == 1 && weights[0] == request.node.Int("group");
}

Layout DirectConvolution::WeightsLayout(const KernelRequest& request) {
  const Dims& dims = request.input(1).dims;
  if (!IsDepthwise(request)) return Layout::ChannelsLast(dims);
  Dims order = AllAxes(dims.size());
  std::rotate(order.begin(), order.begin() + 1, order.end());
  return Layout::DenseInOrder(dims, order);
}

Result<DirectConvolution> DirectConvolution::Prepare(const KernelRequest& request, Gpu& gpu) {
  const Layout weights = WeightsLayout(request);
  const bool depthwise = IsDepthwise(request);
  const std::int64_t groups = request.node.Int("group");
  const std::int64_t outputs_per_group = weights.dims[0] / groups;
  // Lanes that share their inputs must not reach into the next group.
  int lanes = LanesOf(DType::kFloat32);
  while (!depthwise && groups > 1 && outputs_per_group % lanes != 0) lanes /= 2;

  const std::optional<Bounds> bounds = ClippingBounds(request.node);
  const ConvolutionParameters parameters{.operands = WindowOf(request).Operands(lanes),
                                         .outputs_per_group = MakeDivisor(outputs_per_group),
                                         .inputs_per_group = weights.dims[1],
                                         .input_lane_stride = depthwise ? 1 : 0,
                                         .weight_output_stride = weights.strides[0],
                                         .weight_tap_stride = weights.strides.back(),
                                         .lowest = bounds.value_or(Bounds()).lowest,
                                         .highest = bounds.value_or(Bounds()).highest};
  GR_ASSIGN(Grid grid, Grid::For(gpu, "ConvolveDirectly", parameters.operands.groups.count));
  return DirectConvolution(std::move(grid), parameters, bounds.has_value());
}

Status DirectConvolution::Launch(const LaunchArgs& args) const {
  ConvolutionParameters parameters = parameters_;
  parameters.operands.input = args.inputs[0];
  parameters.operands.output = args.outputs[0];
  parameters.weights = args.inputs[1];
  parameters.bias = fuses_ ? args.inputs[kBiasInput] : nullptr;
  return grid_.Launch(args, parameters);
}

}  // namespace greenroom::cuda
