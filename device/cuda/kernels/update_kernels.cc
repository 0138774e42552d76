// The optimizers' updates.

#include <algorithm>

#include "device/cuda/device_code/update_parameters.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

Result<BuiltKernel> BuildUpdate(const KernelRequest& request, const BuildContext& context) {
  const size_t variables = request.node.outputs.size();
  const DType dtype = request.output().dtype;
  const DType compute = ComputeTypeFor(dtype);
  KernelPlan plan = DensePlan(request, "cuda " + request.node.op);
  for (size_t i = 0; i < variables; ++i) plan.inputs[i] = plan.outputs[i] = request.layouts[i];
  // A tiled copy is quicker than reading the gradient across its rows.
  plan.inputs[variables] = plan.inputs[0];

  std::vector<Layout> walks(plan.inputs.begin(), plan.inputs.end() - 1);
  AlignAxesToLast(walks);
  const Layout& last = walks.back();
  UpdateParameters prepared{
      .groups = MakeGroups(ElementCount(last.dims), last.dims.back(), LanesOf(compute)),
      .rows = RowsOf<kAllAxes>(last),
      .dtype = dtype};
  std::ranges::transform(walks, prepared.strides, StridesOf<kAllAxes>);
  return MakePasses(context.gpu, std::move(plan),
                    {{TypedKernel(request.node.op, compute), prepared.groups.count}}, prepared,
                    [](UpdateParameters& p, const LaunchArgs& args) {
                      std::copy(args.inputs.begin(), args.inputs.end() - 1, p.operands);
                      p.rates = args.inputs.back();
                    });
}

Result<BuiltKernel> BuildUpdates(const KernelRequest& request, const BuildContext& context) {
  static_assert(kernel_op::kMostMergedUpdates <= kMostUpdatedTensors);
  const size_t variables = request.node.outputs.size();
  const size_t count = (request.node.inputs.size() - variables) / 2;
  const size_t each = variables / count;
  const DType compute = ComputeTypeFor(request.output().dtype);
  KernelPlan plan = DensePlan(request, "cuda " + request.node.op);
  for (size_t i = 0; i < variables; ++i) plan.inputs[i] = plan.outputs[i] = request.layouts[i];
  UpdatesParameters prepared{.dtype = request.output().dtype, .count = static_cast<int>(count)};
  Bytes moved;
  for (size_t i = 0; i < count; ++i) {
    plan.inputs[variables + i] = plan.inputs[i * each];
    const TensorType& type = request.output(i * each);
    prepared.tensors[i] = {.elements = ElementCount(type.dims), .first_vector = prepared.vectors};
    prepared.vectors += DivideRoundingUp(ElementCount(type.dims), LanesOf(compute));
    moved += Bytes(type.bytes().count() * (2 * each + 1));
  }
  plan.nanoseconds = RoughNanoseconds(moved);
  return MakePasses(
      context.gpu, std::move(plan), {{TypedKernel(request.node.op, compute), prepared.vectors}},
      prepared, [count, each](UpdatesParameters& p, const LaunchArgs& args) {
        for (size_t i = 0; i < count; ++i) {
          std::ranges::copy(args.inputs.subspan(i * each, each), p.tensors[i].operands);
          p.tensors[i].operands[each] = args.inputs[count * each + i];
          p.tensors[i].rates = args.inputs[count * (each + 1) + i];
        }
      });
}

}  // namespace

KernelDef UpdateKernel() { return {TakesFloats, BuildUpdate}; }
KernelDef UpdatesKernel() { return {TakesFloats, BuildUpdates}; }

}  // namespace greenroom::cuda
