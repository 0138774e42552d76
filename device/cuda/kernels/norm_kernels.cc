// Batch norm, its gradient and that of layer norm. Batch norm's tensors are channels last, as
// convolutions leave them, so both see a matrix with a scale for each column.

#include "device/cuda/device_code/norm_parameters.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

// Few enough that many blocks share a column, and that no sum runs long.
constexpr std::int64_t kRowsPerThread = 32;

struct Norm {
  KernelPlan plan;
  NormParameters parameters;
};

// The first `matrices` inputs have the result's shape, and it may take the place of any of them.
Norm Describe(const KernelRequest& request, size_t matrices) {
  const bool by_row = request.node.op == kernel_op::kLayerNormGrad;
  const Dims& dims = request.output().dims;
  const std::int64_t columns = by_row ? dims.back() : dims[1];
  const std::int64_t rows = ElementCount(dims) / columns;
  const int lanes = LanesOf(DType::kFloat32);
  const Teams parts = MakeTeams({.length = rows, .inner = columns}, 1, kRowsPerThread);

  KernelPlan plan = DensePlan(request, "cuda " + request.node.op);
  if (!by_row) plan.outputs[0] = Layout::ChannelsLast(dims);
  for (size_t i = 0; i < matrices; ++i) {
    plan.inputs[i] = plan.outputs[0];
    plan.reuses.push_back({0, i});
  }
  plan.workspace = Bytes(parts.lines * sizeof(PartTotals));
  plan.nanoseconds *= 2;
  return {std::move(plan),
          {.dtype = request.output().dtype,
           .statistics_by_row = by_row,
           .parts = parts,
           .totals = MakeTeams({.length = parts.parts.value, .inner = columns}, 1, kWholeLines),
           .rows = MakeTeams({.outer = rows, .length = columns}, lanes, kWholeLines),
           .groups = MakeGroups(ElementCount(dims), columns, lanes)}};
}

Result<BuiltKernel> BuildBatchNorm(const KernelRequest& request, const BuildContext& context) {
  auto [plan, prepared] = Describe(request, 1);
  prepared.epsilon = request.node.Float("epsilon");
  return MakePasses(context.gpu, std::move(plan),
                    {{"PartMoments", ThreadsOf(prepared.parts)},
                     {"ColumnMoments", ThreadsOf(prepared.totals)},
                     {"NormalizeColumns", prepared.groups.count}},
                    prepared, [](NormParameters& p, const LaunchArgs& args) {
                      p.x = args.inputs[0];
                      p.scale = args.in<float>(1);
                      p.bias = args.in<float>(2);
                      p.result = args.outputs[0];
                      p.mean = args.out<float>(1);
                      p.rstd = args.out<float>(2);
                      p.variance = args.out<float>(3);
                      p.workspace = static_cast<PartTotals*>(args.workspace);
                    });
}

Result<BuiltKernel> BuildGradient(const KernelRequest& request, const BuildContext& context) {
  auto [plan, prepared] = Describe(request, 2);
  // dx comes last, since it may overwrite what the sums read.
  const Pass dx = prepared.statistics_by_row ? Pass{"LayerNormInputGrad", ThreadsOf(prepared.rows)}
                                             : Pass{"BatchNormInputGrad", prepared.groups.count};
  return MakePasses(context.gpu, std::move(plan),
                    {{"PartGradients", ThreadsOf(prepared.parts)},
                     {"ColumnGradients", ThreadsOf(prepared.totals)},
                     dx},
                    prepared, [](NormParameters& p, const LaunchArgs& args) {
                      p.dy = args.inputs[0];
                      p.x = args.inputs[1];
                      p.scale = args.in<float>(2);
                      p.mean = static_cast<float*>(args.inputs[3]);
                      p.rstd = static_cast<float*>(args.inputs[4]);
                      p.result = args.outputs[0];
                      p.dscale = args.out<float>(1);
                      p.dbias = args.out<float>(2);
                      p.workspace = static_cast<PartTotals*>(args.workspace);
                    });
}

}  // namespace

KernelDef BatchNormKernel() { return {ComputesInFloat32, BuildBatchNorm}; }
KernelDef NormGradKernel() { return {ComputesInFloat32, BuildGradient}; }

}  // namespace greenroom::cuda
