#include "device/cuda/device_code/loss_parameters.h"
#include "device/cuda/kernels/index_tuples.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

Result<BuiltKernel> BuildCrossEntropy(const KernelRequest& request, const BuildContext& context) {
  const bool gradient = request.node.op == kernel_op::kCrossEntropyGrad;
  const TensorType& logits = request.input(0);
  const int lanes = LanesOf(DType::kFloat32);
  const CrossEntropyParameters prepared{
      .operands = {.input_dtype = logits.dtype,
                   .output_dtype = logits.dtype,
                   .teams = MakeTeams({.outer = logits.dims[0], .length = logits.dims[1]}, lanes,
                                      kWholeLines)},
      .ignore_index = request.node.Int("ignore_index")};
  KernelPlan plan = DensePlan(request, "cuda " + request.node.op);
  if (gradient) plan.reuses = {{0, 0}};
  const Pass pass{gradient ? "CrossEntropyGrad" : "CrossEntropy",
                  ThreadsOf(prepared.operands.teams)};
  return MakePasses(context.gpu, std::move(plan), {pass}, prepared,
                    [gradient](CrossEntropyParameters& p, const LaunchArgs& args) {
                      p.operands.input = args.inputs[0];
                      p.operands.output = args.outputs[0];
                      p.target = args.in<std::int64_t>(1);
                      p.lse = gradient ? nullptr : args.out<float>(1);
                      p.loss = static_cast<float*>(gradient ? args.inputs[3] : args.outputs[0]);
                      p.fault = FaultFieldsOf(args);
                    });
}

}  // namespace

KernelDef CrossEntropyKernel() { return {ComputesInFloat32, BuildCrossEntropy}; }

}  // namespace greenroom::cuda
