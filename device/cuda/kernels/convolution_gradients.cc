// A convolution's gradients run on cuDNN. Our own kernels take what it declines, and operands that
// are not aligned for its vector accesses. ConvTranspose is the gradient of the input, with an
// epilogue.

#include <algorithm>
#include <optional>

#include "device/cuda/device_code/line_parameters.h"
#include "device/cuda/kernels/cudnn_convolution.h"
#include "device/cuda/kernels/epilogue.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "device/cuda/kernels/window.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

// Few weights leave few teams, so their sums are cut into parts until there are about this many.
Teams WeightTeams(std::int64_t positions, std::int64_t weights) {
  constexpr std::int64_t kEnoughTeams = 1 << 16;
  constexpr std::int64_t kLeastTerms = 32;  // For a thread.
  const Slabs sums{.length = positions, .inner = weights};
  const std::int64_t threads =
      MakeTeams(sums, 1, kWholeLines).members * std::max<std::int64_t>(kEnoughTeams / weights, 1);
  return MakeTeams(sums, 1, std::max(kLeastTerms, DivideRoundingUp(positions, threads)));
}

struct DirectGradient {
  Grid grid;
  WindowGradientParameters prepared;
  // If the sums are cut into parts, these add them up from the workspace.
  std::optional<Grid> totals_grid;
  ReduceParameters totals{.opcode = Opcode::kAdd, .divisor = 1};
  Bytes workspace;

  static Result<DirectGradient> Prepare(const KernelRequest& request, Gpu& gpu) {
    const Window window = WindowOf(request);
    const Dims weights = window.Weights();
    WindowGradientParameters p = window.Gradient(/*lanes=*/1);
    p.taps = MakeDivisor(ElementCount(window.taps));
    p.inputs_per_group = MakeDivisor(weights[1]);
    p.outputs_per_group = MakeDivisor(weights[0] / request.node.Int("group"));
    if (request.node.op != kernel_op::kConvWeightGrad) {
      GR_ASSIGN(Grid grid, Grid::For(gpu, "ConvolutionInputGrad", p.groups.count));
      return DirectGradient{std::move(grid), p};
    }

    p.parts = WeightTeams(ElementCount(window.output) / weights[0], ElementCount(weights));
    GR_ASSIGN(Grid grid, Grid::For(gpu, "ConvolutionWeightGrad", ThreadsOf(p.parts)));
    DirectGradient direct{std::move(grid), p};
    if (p.parts.parts.value == 1) return direct;
    direct.workspace = Bytes(p.parts.lines * sizeof(float));
    LineOperands& operands = direct.totals.operands;
    operands.output_dtype = window.dtype;
    operands.teams = MakeTeams({.length = p.parts.parts.value, .inner = ElementCount(weights)},
                               LanesOf(DType::kFloat32), kWholeLines);
    GR_ASSIGN(direct.totals_grid, Grid::For(gpu, "ReduceFloat32", ThreadsOf(operands.teams)));
    return direct;
  }

  Status Launch(const LaunchArgs& args) const {
    WindowGradientParameters parameters = prepared;
    parameters.dy = args.inputs[0];
    parameters.other = args.inputs[1];
    parameters.result = totals_grid ? args.workspace : args.outputs[0];
    GR_TRY(grid.Launch(args, parameters));
    if (!totals_grid) return {};
    ReduceParameters sum = totals;
    sum.operands.input = args.workspace;
    sum.operands.output = args.outputs[0];
    return totals_grid->Launch(args, sum);
  }
};

Result<BuiltKernel> BuildConvolutionGradient(const KernelRequest& request,
                                             const BuildContext& context) {
  GR_ASSIGN(auto cudnn, CudnnConvolution::Prepare(request, context));
  GR_ASSIGN(DirectGradient direct, DirectGradient::Prepare(request, context.gpu));

  const Window window = WindowOf(request);
  const std::int64_t per_output = ElementCount(window.Weights()) / window.output[1];
  KernelPlan plan = ChannelsLastPlan(request, cudnn ? "cuDNN" : "cuda direct");
  plan.workspace = std::max(direct.workspace, cudnn ? cudnn->workspace() : Bytes());
  plan.nanoseconds = RoughNanoseconds(
      request, static_cast<double>(ElementCount(window.output)) * static_cast<double>(per_output));
  std::optional<ElementwiseLaunch> pass;
  if (IsMatMulOrConv(request.node)) {
    PlanEpilogueInputs(request, plan);
    GR_ASSIGN(pass, PrepareEpiloguePass(request, context.gpu, plan.outputs[0], /*channel_axis=*/1));
    if (pass) plan.implementation += " + epilogue";
  }
  return MakeKernel(std::move(plan), [cudnn = std::move(cudnn), direct = std::move(direct),
                                      pass = std::move(pass)](const LaunchArgs& args) {
    Status launched = cudnn ? cudnn->Launch(args) : direct.Launch(args);
    if (cudnn && launched.code() == StatusCode::kUnsupported) launched = direct.Launch(args);
    GR_TRY(launched);
    return pass ? (*pass)(args) : Status();
  });
}

bool SupportsTransposed(const Graph& graph, const Node& node) {
  return SupportsWindow(graph, node) && SupportsEpiloguePass(node) &&
         ElementCount(graph.type(node.inputs[0]).dims) > 0;
}

}  // namespace

KernelDef ConvolutionGradKernel() { return {SupportsWindow, BuildConvolutionGradient}; }
KernelDef ConvTransposeKernel() { return {SupportsTransposed, BuildConvolutionGradient}; }

}  // namespace greenroom::cuda
