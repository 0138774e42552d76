// The pools, and their gradients.

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "device/cuda/kernels/window.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cuda {
namespace {

constexpr int kLanes = kVectorBytes / sizeof(float);

Result<BuiltKernel> BuildPool(const KernelRequest& request, const BuildContext& context) {
  const Node& node = request.node;
  const PoolParameters prepared{.operands = WindowOf(request).Operands(kLanes),
                                .average = node.op == kernel_op::kAveragePool,
                                .counts_padding = node.Int("count_include_pad") != 0};
  return MakePasses(context.gpu, ChannelsLastPlan(request, "cuda pool"),
                    {{"PoolWindows", prepared.operands.groups.count}}, prepared,
                    [](PoolParameters& p, const LaunchArgs& args) {
                      p.operands.input = args.inputs[0];
                      p.operands.output = args.outputs[0];
                    });
}

Result<BuiltKernel> BuildIndices(const KernelRequest& request, const BuildContext& context) {
  const Dims& input = request.input(0).dims;
  const MaximaParameters prepared{.window = WindowOf(request).Operands(kLanes),
                                  .channels = MakeDivisor(input[1]),
                                  .places = MakeDivisor(std::max<std::int64_t>(
                                      ElementCount(Dims(input.begin() + 2, input.end())), 1))};
  return MakePasses(context.gpu, ChannelsLastPlan(request, "cuda pool"),
                    {{"FindMaxima", prepared.window.groups.count}}, prepared,
                    [](MaximaParameters& p, const LaunchArgs& args) {
                      p.window.input = args.inputs[0];
                      p.window.output = args.outputs[0];
                    });
}

Result<BuiltKernel> BuildAverageGrad(const KernelRequest& request, const BuildContext& context) {
  WindowGradientParameters prepared = WindowOf(request).Gradient(kLanes);
  prepared.counts_padding = request.node.Int("count_include_pad") != 0;
  return MakePasses(context.gpu, ChannelsLastPlan(request, "cuda pool"),
                    {{"PoolInputGrad", prepared.groups.count}}, prepared,
                    [](WindowGradientParameters& p, const LaunchArgs& args) {
                      p.dy = args.inputs[0];
                      p.result = args.outputs[0];
                    });
}

bool SupportsMaxGrad(const Graph& graph, const Node& node) {
  const Dims& taps = node.Ints("kernel_shape");
  return SupportsWindow(graph, node) &&
         std::accumulate(taps.begin(), taps.end(), 1.0, std::multiplies<double>()) <=
             std::numeric_limits<int>::max();
}

// The first kernel leaves each window's winning tap in the workspace, after which x is not needed.
Result<BuiltKernel> BuildMaxGrad(const KernelRequest& request, const BuildContext& context) {
  const WindowGradientParameters prepared = WindowOf(request).Gradient(kLanes);
  KernelPlan plan = ChannelsLastPlan(request, "cuda pool");
  plan.workspace = TensorType{DType::kInt32, request.input(0).dims}.bytes();
  plan.reuses = {{0, 1}};
  GR_ASSIGN(Grid find, Grid::For(context.gpu, "FindMaxima", prepared.window.groups.count));
  GR_ASSIGN(Grid spread, Grid::For(context.gpu, "PoolInputGrad", prepared.groups.count));
  return MakeKernel(std::move(plan), [find = std::move(find), spread = std::move(spread),
                                      prepared](const LaunchArgs& args) {
    MaximaParameters maxima{.window = prepared.window, .as_taps = true};
    maxima.window.input = args.inputs[1];
    maxima.window.output = args.workspace;
    GR_TRY(find.Launch(args, maxima));
    WindowGradientParameters parameters = prepared;
    parameters.dy = args.inputs[0];
    parameters.other = args.workspace;
    parameters.result = args.outputs[0];
    return spread.Launch(args, parameters);
  });
}

}  // namespace

KernelDef PoolKernel() { return {SupportsWindow, BuildPool}; }
KernelDef MaxPoolIndicesKernel() { return {SupportsWindow, BuildIndices}; }
KernelDef AveragePoolGradKernel() { return {SupportsWindow, BuildAverageGrad}; }
KernelDef MaxPoolGradKernel() { return {SupportsMaxGrad, BuildMaxGrad}; }

}  // namespace greenroom::cuda
