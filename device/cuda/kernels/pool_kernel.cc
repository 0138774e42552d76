#include "device/cuda/kernels/grid.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/window.h"
#include "graph/kernel_ops.h"

namespace greenroom::cuda {
namespace {

Result<BuiltKernel> Build(const KernelRequest& request, const BuildContext& context) {
  const Node& node = request.node;
  const PoolParameters prepared{
      .operands = DescribeWindow(request, node.Ints("kernel_shape"), LanesOf(DType::kFloat32)),
      .average = node.op == kernel_op::kAveragePool,
      .counts_padding = node.Int("count_include_pad") != 0};
  GR_ASSIGN(Grid grid, Grid::For(context.gpu, "PoolWindows", prepared.operands.groups.count));
  KernelPlan plan{.implementation = "cuda pool",
                  .inputs = {Layout::ChannelsLast(request.input(0).dims)},
                  .outputs = {Layout::ChannelsLast(request.output().dims)},
                  .nanoseconds = RoughNanoseconds(request)};
  return MakeKernel(std::move(plan), [grid = std::move(grid), prepared](const LaunchArgs& args) {
    PoolParameters parameters = prepared;
    parameters.operands.input = args.inputs[0];
    parameters.operands.output = args.outputs[0];
    return grid.Launch(args, parameters);
  });
}

}  // namespace

KernelDef PoolKernel() { return {SupportsWindow, Build}; }

}  // namespace greenroom::cuda
