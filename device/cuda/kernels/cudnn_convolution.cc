#include "device/cuda/kernels/cudnn_convolution.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/errors.h"
#include "device/cuda/kernels/epilogue.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cuda {

Result<CudnnConvolution> CudnnConvolution::Prepare(const KernelRequest& request,
                                                   const BuildContext& context) {
  CudnnConvolution convolution(context.gpu);
  GR_ASSIGN(convolution.problem_, CudnnProblem::Describe(context.gpu, WindowOf(request)));
  GR_TRY(convolution.ChooseAlgorithm(context.cudnn));
  GR_TRY(convolution.DescribeEpilogue(request));
  return convolution;
}

// By the heuristic rather than by timing, so that every process chooses alike.
Status CudnnConvolution::ChooseAlgorithm(cudnnHandle_t cudnn) {
  const Api& api = gpu_->api();
  // An algorithm may be listed twice: with and without tensor cores.
  std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
  int found = 0;
  GR_TRY(CheckAccepted(
      *gpu_,
      api.cudnnGetConvolutionForwardAlgorithm_v7(
          cudnn, problem_.input.get(), problem_.weights.get(), problem_.convolution.get(),
          problem_.output.get(), static_cast<int>(ranked.size()), &found, ranked.data()),
      "cudnnGetConvolutionForwardAlgorithm_v7"));
  for (const cudnnConvolutionFwdAlgoPerf_t& candidate : std::span(ranked).first(found)) {
    if (IsBrokenInstallation(candidate.status))
      return gpu_->Check(candidate.status, "cudnnGetConvolutionForwardAlgorithm_v7");
    // The transforms of the other algorithms cost precision.
    const bool sums_products = candidate.algo == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
                               candidate.algo == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
    if (candidate.status != CUDNN_STATUS_SUCCESS || candidate.determinism != CUDNN_DETERMINISTIC ||
        !sums_products) {
      continue;
    }
    // The candidate's own figure may be for another math type than ours.
    size_t bytes = 0;
    const cudnnStatus_t result = api.cudnnGetConvolutionForwardWorkspaceSize(
        cudnn, problem_.input.get(), problem_.weights.get(), problem_.convolution.get(),
        problem_.output.get(), candidate.algo, &bytes);
    if (Declines(result) || Bytes(bytes) > kMostCudnnWorkspace) continue;
    algorithm_ = candidate.algo;
    workspace_ = Bytes(bytes);
    return gpu_->Check(result, "cudnnGetConvolutionForwardWorkspaceSize");
  }
  return Unsupported("cuDNN has no deterministic algorithm for the convolution");
}

// Only what cuDNN documents for its fused call: a bias, a residual, and ReLU or nothing.
Status CudnnConvolution::DescribeEpilogue(const KernelRequest& request) {
  const std::optional<SimpleEpilogue> simple = SimpleEpilogue::Of(request.node);
  const TensorType& output = request.output();
  if (!simple || !request.has(kBiasInput) || output.dtype == DType::kBFloat16 ||
      output.dims.size() > 4 || algorithm_ != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM) {
    return {};
  }
  const bool relu = simple->activation.opcode == Opcode::kRelu;
  if (!relu && simple->activation.opcode != Opcode::kIdentity) return {};
  const Api& api = gpu_->api();
  GR_ASSIGN(bias_, DescribeTensor(*gpu_, {output.dtype, {1, output.dims[1], 1, 1}}));
  GR_ASSIGN(activation_,
            MakeDescriptor<cudnnActivationDescriptor_t>(*gpu_, "cudnnCreateActivationDescriptor",
                                                        api.cudnnCreateActivationDescriptor,
                                                        api.cudnnDestroyActivationDescriptor));
  return gpu_->Check(
      api.cudnnSetActivationDescriptor(activation_.get(),
                                       relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
                                       CUDNN_PROPAGATE_NAN, /*coef=*/0),
      "cudnnSetActivationDescriptor");
}

Result<bool> CudnnConvolution::Launch(const LaunchArgs& args) const {
  const Api& api = gpu_->api();
  cudnnHandle_t cudnn = TargetOf(args).cudnn();
  void* const output = args.outputs[0];
  const float one = 1;
  const float zero = 0;
  if (fuses() && std::ranges::all_of(args.inputs, IsVectorAligned)) {
    const bool adds_residual = args.inputs.size() > kernel_op::kFirstEpilogueInput;
    const cudnnStatus_t result = api.cudnnConvolutionBiasActivationForward(
        cudnn, &one, problem_.input.get(), args.inputs[0], problem_.weights.get(), args.inputs[1],
        problem_.convolution.get(), algorithm_, args.workspace, workspace_.count(),
        adds_residual ? &one : &zero, problem_.output.get(),
        adds_residual ? args.inputs.back() : output, bias_.get(), args.inputs[kBiasInput],
        activation_.get(), problem_.output.get(), output);
    // There is no query for the fused call, so only now can cuDNN decline it.
    if (!Declines(result)) {
      GR_TRY(gpu_->Check(result, "cudnnConvolutionBiasActivationForward"));
      return true;
    }
  }
  GR_TRY(CheckAccepted(
      *gpu_,
      api.cudnnConvolutionForward(cudnn, &one, problem_.input.get(), args.inputs[0],
                                  problem_.weights.get(), args.inputs[1],
                                  problem_.convolution.get(), algorithm_, args.workspace,
                                  workspace_.count(), &zero, problem_.output.get(), output),
      "cudnnConvolutionForward"));
  return false;
}

}  // namespace greenroom::cuda
