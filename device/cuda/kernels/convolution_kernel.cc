// Convolutions run on cuDNN. Our own kernel takes what cuDNN declines, operands that are not
// aligned for its vector accesses, and depthwise convolutions: their time goes on memory traffic,
// which it halves by adding the bias and clipping in the same pass.

#include <optional>
#include <utility>

#include "device/cuda/kernels/cudnn_convolution.h"
#include "device/cuda/kernels/direct_convolution.h"
#include "device/cuda/kernels/epilogue.h"
#include "device/cuda/kernels/window.h"

namespace greenroom::cuda {
namespace {

bool SupportsConvolution(const Graph& graph, const Node& node) {
  return SupportsWindow(graph, node) && SupportsEpiloguePass(node);
}

struct ConvolutionLaunch {
  std::optional<CudnnConvolution> cudnn;
  DirectConvolution direct;
  std::optional<ElementwiseLaunch> pass;

  Status operator()(const LaunchArgs& args) const {
    if (cudnn) {
      Status launched = cudnn->Launch(args);
      if (launched.ok() && pass && !cudnn->fuses()) return (*pass)(args);
      if (launched.code() != StatusCode::kUnsupported) return launched;
    }
    GR_TRY(direct.Launch(args));
    return pass && !direct.fuses() ? (*pass)(args) : Status();
  }
};

Result<BuiltKernel> BuildConvolution(const KernelRequest& request, const BuildContext& context) {
  const Dims& out = request.output().dims;
  const std::int64_t per_output = ElementCount(request.input(1).dims) / out[1];
  KernelPlan plan{.inputs = {Layout::ChannelsLast(request.input(0).dims),
                             DirectConvolution::WeightsLayout(request)},
                  .outputs = {Layout::ChannelsLast(out)},
                  .nanoseconds = RoughNanoseconds(request, static_cast<double>(ElementCount(out)) *
                                                               static_cast<double>(per_output))};
  PlanEpilogueInputs(request, plan);
  std::optional<CudnnConvolution> cudnn;
  if (!DirectConvolution::IsDepthwise(request)) {
    GR_ASSIGN(cudnn, CudnnConvolution::Prepare(request, context));
  }
  GR_ASSIGN(auto direct, DirectConvolution::Prepare(request, context.gpu));
  GR_ASSIGN(auto pass,
            PrepareEpiloguePass(request, context.gpu, plan.outputs[0], /*channel_axis=*/1));
  plan.implementation = cudnn ? "cuDNN" : "cuda direct";
  if (pass && !(cudnn ? cudnn->fuses() : direct.fuses())) plan.implementation += " + epilogue";
  if (cudnn) plan.workspace = cudnn->workspace();
  return MakeKernel(std::move(plan),
                    ConvolutionLaunch{std::move(cudnn), std::move(direct), std::move(pass)});
}

}  // namespace

KernelDef ConvolutionKernel() { return {SupportsConvolution, BuildConvolution}; }

}  // namespace greenroom::cuda
