// Dropout and RandomUniform.

#include <array>

#include "device/cuda/device_code/random_parameters.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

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

KernelDef DropoutKernel() { return {ComputesInFloat32, BuildRandom}; }
KernelDef RandomUniformKernel() { return {Always, BuildRandom}; }

}  // namespace greenroom::cuda
