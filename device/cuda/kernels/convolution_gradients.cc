// A convolution's gradients run on cuDNN, with the one algorithm of each that is deterministic and
// sums plain products. Our own kernels take what it declines, and operands that are not aligned for
// its vector accesses. ConvTranspose is the gradient of the input, with an epilogue.

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "device/cuda/device_code/line_parameters.h"
#include "device/cuda/kernels/cudnn_problem.h"
#include "device/cuda/kernels/epilogue.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

constexpr cudnnConvolutionBwdDataAlgo_t kInputAlgorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
constexpr cudnnConvolutionBwdFilterAlgo_t kWeightAlgorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

struct CudnnGradient {
  Gpu* gpu;
  CudnnProblem problem;
  bool of_weights;
  Bytes workspace;

  static Result<CudnnGradient> Prepare(const KernelRequest& request, const BuildContext& context) {
    Gpu& gpu = context.gpu;
    GR_ASSIGN(CudnnProblem problem, CudnnProblem::Describe(gpu, WindowOf(request)));
    const auto& [x, w, y, convolution] = problem;
    const bool of_weights = request.node.op == kernel_op::kConvWeightGrad;
    size_t bytes = 0;
    GR_TRY(of_weights ? CheckAccepted(gpu,
                                      gpu.api().cudnnGetConvolutionBackwardFilterWorkspaceSize(
                                          context.cudnn, x.get(), y.get(), convolution.get(),
                                          w.get(), kWeightAlgorithm, &bytes),
                                      "cudnnGetConvolutionBackwardFilterWorkspaceSize")
                      : CheckAccepted(gpu,
                                      gpu.api().cudnnGetConvolutionBackwardDataWorkspaceSize(
                                          context.cudnn, w.get(), y.get(), convolution.get(),
                                          x.get(), kInputAlgorithm, &bytes),
                                      "cudnnGetConvolutionBackwardDataWorkspaceSize"));
    // There is no other algorithm to turn to, so a large batch may have room to rearrange itself.
    const Bytes operands =
        request.input(0).bytes() + request.input(1).bytes() + request.output().bytes();
    if (Bytes(bytes) > kMostCudnnWorkspace + operands) {
      return Unsupported("cuDNN wants a workspace of {}", Bytes(bytes).ToString());
    }
    return CudnnGradient{&gpu, std::move(problem), of_weights, Bytes(bytes)};
  }

  Status Launch(const LaunchArgs& args) const {
    const auto& [x, w, y, convolution] = problem;
    cudnnHandle_t cudnn = TargetOf(args).cudnn();
    const float one = 1;
    const float zero = 0;
    if (of_weights) {
      return CheckAccepted(
          *gpu,
          gpu->api().cudnnConvolutionBackwardFilter(
              cudnn, &one, x.get(), args.inputs[1], y.get(), args.inputs[0], convolution.get(),
              kWeightAlgorithm, args.workspace, workspace.count(), &zero, w.get(), args.outputs[0]),
          "cudnnConvolutionBackwardFilter");
    }
    return CheckAccepted(
        *gpu,
        gpu->api().cudnnConvolutionBackwardData(
            cudnn, &one, w.get(), args.inputs[1], y.get(), args.inputs[0], convolution.get(),
            kInputAlgorithm, args.workspace, workspace.count(), &zero, x.get(), args.outputs[0]),
        "cudnnConvolutionBackwardData");
  }
};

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

Result<BuiltKernel> Build(const KernelRequest& request, const BuildContext& context) {
  Result<CudnnGradient> cudnn = CudnnGradient::Prepare(request, context);
  if (cudnn.status().code() != StatusCode::kUnsupported) GR_TRY(cudnn.status());
  GR_ASSIGN(DirectGradient direct, DirectGradient::Prepare(request, context.gpu));

  const Window window = WindowOf(request);
  const std::int64_t per_output = ElementCount(window.Weights()) / window.output[1];
  KernelPlan plan = ChannelsLastPlan(request, cudnn.ok() ? "cuDNN" : "cuda direct");
  plan.workspace = std::max(direct.workspace, cudnn.ok() ? cudnn->workspace : Bytes());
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
    const bool aligned = std::ranges::all_of(args.inputs.first(2), IsVectorAligned) &&
                         IsVectorAligned(args.outputs[0]);
    const bool on_cudnn = cudnn.ok() && aligned;
    Status launched = on_cudnn ? cudnn->Launch(args) : direct.Launch(args);
    if (on_cudnn && launched.code() == StatusCode::kUnsupported) launched = direct.Launch(args);
    GR_TRY(launched);
    return pass ? (*pass)(args) : Status();
  });
}

bool SupportsTransposed(const Graph& graph, const Node& node) {
  return SupportsWindow(graph, node) && SupportsEpiloguePass(node) &&
         ElementCount(graph.type(node.inputs[0]).dims) > 0;
}

}  // namespace

KernelDef ConvolutionGradKernel() { return {SupportsWindow, Build}; }
KernelDef ConvTransposeKernel() { return {SupportsTransposed, Build}; }

}  // namespace greenroom::cuda
