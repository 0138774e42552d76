// Kernels that visit each element once: the optimizer updates, Dropout and RandomUniform.

#include <algorithm>
#include <array>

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

Result<BuiltKernel> BuildRandom(const KernelRequest& request, const BuildContext& context) {
  const Node& node = request.node;
  const bool drops = node.op == kernel_op::kDropout;
  const Dims& dims = request.output().dims;
  KernelPlan plan = DensePlan(request, "cuda " + node.op);
  if (drops) {
    plan.inputs[0] = request.layouts[0];
    plan.outputs[0] = Layout::DenseInOrder(dims, request.layouts[0].MemoryOrder());
    plan.reuses = {{0, 0}};
  }
  std::array walks = {drops ? plan.inputs[0] : plan.outputs[0], Layout::Dense(dims),
                      plan.outputs[0]};
  AlignAxesToLast(walks);
  const RandomParameters prepared{
      .groups = MakeGroups(ElementCount(dims), walks[2].dims.back(), LanesOf(DType::kFloat32)),
      .rows = RowsOf<kAllAxes>(walks[2]),
      .dtype = request.output().dtype,
      .input_strides = StridesOf<kAllAxes>(walks[0]),
      .row_major = StridesOf<kAllAxes>(walks[1]),
      .source = {.stream = static_cast<std::uint32_t>(node.Int("stream")),
                 .ratio = drops ? node.Float("ratio") : 0}};
  return MakePasses(context.gpu, std::move(plan), {{"DrawRandom", prepared.groups.count}}, prepared,
                    [drops](RandomParameters& p, const LaunchArgs& args) {
                      p.input = drops ? args.inputs[0] : nullptr;
                      p.output = args.outputs[0];
                      p.source.key = args.in<std::int64_t>(drops ? 1 : 0);
                    });
}

}  // namespace

KernelDef UpdateKernel() { return {TakesFloats, BuildUpdate}; }
KernelDef UpdatesKernel() { return {TakesFloats, BuildUpdates}; }
KernelDef DropoutKernel() { return {ComputesInFloat32, BuildRandom}; }
KernelDef RandomUniformKernel() { return {Always, BuildRandom}; }

}  // namespace greenroom::cuda
