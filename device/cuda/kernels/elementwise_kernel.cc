#include <algorithm>
#include <vector>

#include "device/cuda/kernels/chain_source.h"
#include "device/cuda/kernels/elementwise_launch.h"

namespace greenroom::cuda {
namespace {

bool HasFewAxes(const Dims& dims) {
  return std::ssize(dims) - std::ranges::count(dims, 1) <= kElementwiseAxes;
}

// With more axes than the kernel has, the inputs are laid out like the output, which makes them all
// one axis. That cannot be done for an input that broadcasts along some of them.
bool SupportsElementwise(const Graph& graph, const Node& node) {
  const Dims& dims = graph.type(node.outputs[0]).dims;
  const auto flattens = [&](ValueId input) {
    return graph.type(input).dims == dims || ElementCount(graph.type(input).dims) == 1;
  };
  return (HasFewAxes(dims) || std::ranges::all_of(node.inputs, flattens)) &&
         CanCompile(node.expression);
}

// That of the first computed input of the output's shape, so that a layout carries through.
Layout OutputLayout(const KernelRequest& request) {
  const Dims& dims = request.output().dims;
  if (request.planned != nullptr) return Layout::DenseInOrder(dims, OutputOrderOr(request, {}));
  for (size_t i = 0; i < request.layouts.size(); ++i) {
    const Layout& layout = request.layouts[i];
    if (request.constant(i) != nullptr || layout.dims != dims) continue;
    return Layout::DenseInOrder(dims, layout.MemoryOrder());
  }
  return Layout::Dense(dims);
}

Result<BuiltKernel> BuildElementwise(const KernelRequest& request, const BuildContext& context) {
  const Layout output = OutputLayout(request);
  KernelPlan plan{.implementation = "cuda elementwise",
                  .inputs = request.layouts,
                  .outputs = {output},
                  .nanoseconds = RoughNanoseconds(request)};
  std::vector<ElementwiseLaunch::Operand> operands;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (!HasFewAxes(plan.inputs[i].dims)) plan.inputs[i] = output;
    operands.push_back({i, request.input(i).dtype, plan.inputs[i]});
    // A thread loads all its operands before it stores.
    if (request.node.in_place == 0 && plan.inputs[i].dims == output.dims) {
      plan.reuses.push_back({0, i});
    }
  }
  GR_ASSIGN(ElementwiseLaunch launch,
            ElementwiseLaunch::Prepare(context.gpu, request.node.expression, operands,
                                       {std::nullopt, request.output().dtype, output}));
  return MakeKernel(std::move(plan), std::move(launch));
}

}  // namespace

KernelDef ElementwiseKernel() { return {SupportsElementwise, BuildElementwise}; }

}  // namespace greenroom::cuda
