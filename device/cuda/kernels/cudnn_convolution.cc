#include "device/cuda/kernels/cudnn_convolution.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "device/cuda/kernels/epilogue.h"
#include "device/cuda/kernels/window.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

using Value = CudnnGraph::Value;
using Unknown = CudnnGraph::Unknown;

enum Operand : std::uint8_t { kFirst, kSecond, kResult, kBias, kResidual };

// cuDNN has no convolution of one axis, so that gets `filler` for a height, at `spatial_start`.
Dims WithHeight(Dims values, size_t spatial_start, std::int64_t filler) {
  if (values.size() == spatial_start + 1) values.insert(values.end() - 1, filler);
  return values;
}

Layout LayoutOf(const Dims& dims) { return Layout::ChannelsLast(WithHeight(dims, 2, 1)); }

// The padding at the end decides only how many outputs there are. More engines take an even one.
std::optional<CudnnGraph::Window> Describe(const Window& window) {
  for (const Dims& dims : {window.input, window.Weights(), window.output}) {
    if (ElementCount(dims) == 0 || ElementCount(dims) > std::numeric_limits<int>::max()) return {};
  }
  const Dims& before = window.node.Ints("pads_begin");
  const Dims& strides = window.node.Ints("strides");
  const Dims& dilations = window.node.Ints("dilations");
  Dims after;
  for (size_t i = 0; i < strides.size(); ++i) {
    const std::int64_t reach = (window.taps[i] - 1) * dilations[i] + 1;
    const std::int64_t least =
        (window.output[2 + i] - 1) * strides[i] + reach - window.input[2 + i] - before[i];
    after.push_back(std::clamp(before[i], least, least + strides[i] - 1));
    if (before[i] < 0 || after.back() < 0) return {};
  }
  return CudnnGraph::Window{WithHeight(before, 0, 0), WithHeight(after, 0, 0),
                            WithHeight(strides, 0, 1), WithHeight(dilations, 0, 1)};
}

// Returns the result, which is yet to be stored.
Value Convolve(CudnnGraph& graph, const Window& window, const CudnnGraph::Window& steps) {
  const auto operand = [&](Operand place, const Dims& dims) {
    return graph.Operand(place, window.dtype, LayoutOf(dims));
  };
  const Value first =
      operand(kFirst, window.node.op == kernel_op::kConv ? window.input : window.output);
  if (window.node.op == kernel_op::kConvWeightGrad) {
    const Value result = graph.Temporary(LayoutOf(window.Weights()));
    graph.Convolve(Unknown::kWeights, operand(kSecond, window.input), result, first, steps);
    return result;
  }
  const Value weights = operand(kSecond, window.Weights());
  if (window.node.op == kernel_op::kConv) {
    const Value result = graph.Temporary(LayoutOf(window.output));
    graph.Convolve(Unknown::kOutput, first, weights, result, steps);
    return result;
  }
  const Value result = graph.Temporary(LayoutOf(window.input));
  graph.Convolve(Unknown::kInput, result, weights, first, steps);
  return result;
}

// With comparisons, because cuDNN's own ReLU may turn NaN into 0.
Value Clip(CudnnGraph& graph, Value x, size_t rank, const Instruction& activation) {
  const auto bound = [&](cudnnPointwiseMode_t is_past, float limit) {
    if (std::isinf(limit) && (limit < 0) == (is_past == CUDNN_POINTWISE_CMP_LT)) return;
    const Value scalar = graph.Scalar(limit, rank);
    const Value past = graph.As(DType::kBool, graph.Pointwise(is_past, {x, scalar}));
    x = graph.Pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scalar, x, past});
  };
  bound(CUDNN_POINTWISE_CMP_LT, activation.opcode == Opcode::kRelu ? 0 : activation.alpha);
  if (activation.opcode == Opcode::kClip) bound(CUDNN_POINTWISE_CMP_GT, activation.beta);
  return x;
}

// Nothing if the node has no epilogue, or one that is better done in a pass of its own.
std::optional<Value> AddEpilogue(CudnnGraph& graph, Value x, const KernelRequest& request,
                                 const EngineRules& rules) {
  if (request.node.op != kernel_op::kConv) return {};
  const std::optional<SimpleEpilogue> simple = SimpleEpilogue::Of(request.node);
  if (!simple) return {};
  const Opcode opcode = simple->activation.opcode;
  const bool clips = opcode == Opcode::kRelu || opcode == Opcode::kClip;
  if (clips ? rules.compiling == EngineRules::Compiling::kNever : opcode != Opcode::kIdentity)
    return {};
  if (!clips && !simple->adds_residual && !request.has(kBiasInput)) return {};

  const TensorType& output = request.output();
  const Layout layout = LayoutOf(output.dims);
  if (simple->adds_residual)
    x = graph.Pointwise(CUDNN_POINTWISE_ADD, {x, graph.Operand(kResidual, output.dtype, layout)});
  if (request.has(kBiasInput)) {
    Dims channels(layout.rank(), 1);
    channels[1] = output.dims[1];
    x = graph.Pointwise(CUDNN_POINTWISE_ADD,
                        {x, graph.Operand(kBias, output.dtype, LayoutOf(channels))});
  }
  return clips ? Clip(graph, x, layout.rank(), simple->activation) : x;
}

}  // namespace

Result<std::optional<CudnnConvolution>> CudnnConvolution::Prepare(const KernelRequest& request,
                                                                  const BuildContext& context) {
  const Window window = WindowOf(request);
  const std::optional<CudnnGraph::Window> steps = Describe(window);
  if (!steps) return std::optional<CudnnConvolution>();
  const TensorType& output = request.output();
  // A large batch may have room to rearrange itself.
  EngineRules rules{
      .tensor_cores = window.dtype != DType::kFloat32 || context.gpu.tf32().convolutions,
      .most_workspace =
          Bytes::MiB(256) + request.input(0).bytes() + request.input(1).bytes() + output.bytes()};
  if (rules.tensor_cores && !request.resizable)
    rules.compiling = EngineRules::Compiling::kForTheShape;

  for (const bool fuses : {true, false}) {
    CudnnGraph graph;
    std::optional<Value> result = Convolve(graph, window, *steps);
    if (fuses) result = AddEpilogue(graph, *result, request, rules);
    if (!result) continue;
    graph.Store(*result, kResult, output.dtype, LayoutOf(output.dims));
    GR_ASSIGN(auto plan, context.cudnn_plans.Find(graph, rules, context.cudnn));
    if (plan != nullptr) return std::optional(CudnnConvolution(std::move(plan), fuses));
  }
  return std::optional<CudnnConvolution>();
}

Status CudnnConvolution::Launch(const LaunchArgs& args) const {
  const std::array operands = {args.inputs[0], args.inputs[1], args.outputs[0],
                               fuses_ ? args.inputs[kBiasInput] : nullptr, args.inputs.back()};
  return plan_->Launch(TargetOf(args), operands, args.workspace);
}

}  // namespace greenroom::cuda
