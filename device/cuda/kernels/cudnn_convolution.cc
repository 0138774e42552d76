#include "device/cuda/kernels/cudnn_convolution.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "device/cuda/kernels/epilogue.h"
#include "graph/kernel_ops.h"

namespace greenroom::cuda {
namespace {

constexpr Bytes kMostWorkspace = Bytes::MiB(256);

bool Declines(cudnnStatus_t result) {
  return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED;
}

// As Gpu::Check, but Unsupported for a valid problem that cuDNN declines.
Status Check(Gpu& gpu, cudnnStatus_t result, std::string_view call) {
  return Declines(result) ? Unsupported("{} declines the convolution", call)
                          : gpu.Check(result, call);
}

cudnnDataType_t CudnnType(DType dtype) {
  if (dtype == DType::kFloat16) return CUDNN_DATA_HALF;
  return dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

// cuDNN has no convolution of one axis, so that gets `filler` for a height, at `spatial_start`.
Dims WithHeight(Dims values, size_t spatial_start, std::int64_t filler) {
  if (values.size() == spatial_start + 1) values.insert(values.end() - 1, filler);
  return values;
}

std::vector<int> Narrowed(const Dims& values) { return {values.begin(), values.end()}; }

// cuDNN pads both ends alike. That is the same convolution whenever it has the same outputs, since
// the padding at the end decides only how many there are.
bool PadsEvenly(const KernelRequest& request) {
  const Node& node = request.node;
  for (size_t i = 0; i < node.Ints("strides").size(); ++i) {
    const std::int64_t reach = (request.input(1).dims[2 + i] - 1) * node.Ints("dilations")[i] + 1;
    const std::int64_t room = request.input(0).dims[2 + i] + 2 * node.Ints("pads_begin")[i] - reach;
    if (room < 0 || room / node.Ints("strides")[i] + 1 != request.output().dims[2 + i])
      return false;
  }
  return true;
}

Result<Descriptor<cudnnTensorDescriptor_t>> DescribeTensor(Gpu& gpu, const TensorType& type) {
  const Api& api = gpu.api();
  const Layout layout = Layout::ChannelsLast(WithHeight(type.dims, 2, 1));
  GR_ASSIGN(auto tensor, MakeDescriptor<cudnnTensorDescriptor_t>(gpu, "cudnnCreateTensorDescriptor",
                                                                 api.cudnnCreateTensorDescriptor,
                                                                 api.cudnnDestroyTensorDescriptor));
  GR_TRY(Check(gpu,
               api.cudnnSetTensorNdDescriptor(
                   tensor.get(), CudnnType(type.dtype), static_cast<int>(layout.rank()),
                   Narrowed(layout.dims).data(), Narrowed(layout.strides).data()),
               "cudnnSetTensorNdDescriptor"));
  return tensor;
}

}  // namespace

Result<CudnnConvolution> CudnnConvolution::Prepare(const KernelRequest& request,
                                                   const BuildContext& context) {
  for (const TensorType* type : {&request.input(0), &request.input(1), &request.output()}) {
    const std::int64_t count = ElementCount(type->dims);
    if (count == 0 || count > std::numeric_limits<int>::max()) {
      return Unsupported("cuDNN takes no tensor of {} elements", count);
    }
  }
  if (!PadsEvenly(request)) return Unsupported("cuDNN pads both ends of an axis alike");
  CudnnConvolution convolution(context.gpu);
  GR_TRY(convolution.DescribeOperands(request));
  GR_TRY(convolution.DescribeWindow(request));
  GR_TRY(convolution.ChooseAlgorithm(context.cudnn));
  GR_TRY(convolution.DescribeEpilogue(request));
  return convolution;
}

Status CudnnConvolution::DescribeOperands(const KernelRequest& request) {
  const Api& api = gpu_->api();
  GR_ASSIGN(input_, DescribeTensor(*gpu_, request.input(0)));
  GR_ASSIGN(output_, DescribeTensor(*gpu_, request.output()));
  GR_ASSIGN(weights_, MakeDescriptor<cudnnFilterDescriptor_t>(*gpu_, "cudnnCreateFilterDescriptor",
                                                              api.cudnnCreateFilterDescriptor,
                                                              api.cudnnDestroyFilterDescriptor));
  const std::vector<int> dims = Narrowed(WithHeight(request.input(1).dims, 2, 1));
  return Check(
      *gpu_,
      api.cudnnSetFilterNdDescriptor(weights_.get(), CudnnType(request.input(1).dtype),
                                     CUDNN_TENSOR_NHWC, static_cast<int>(dims.size()), dims.data()),
      "cudnnSetFilterNdDescriptor");
}

Status CudnnConvolution::DescribeWindow(const KernelRequest& request) {
  const Api& api = gpu_->api();
  const Node& node = request.node;
  GR_ASSIGN(convolution_,
            MakeDescriptor<cudnnConvolutionDescriptor_t>(*gpu_, "cudnnCreateConvolutionDescriptor",
                                                         api.cudnnCreateConvolutionDescriptor,
                                                         api.cudnnDestroyConvolutionDescriptor));
  const std::vector<int> pads = Narrowed(WithHeight(node.Ints("pads_begin"), 0, 0));
  const std::vector<int> strides = Narrowed(WithHeight(node.Ints("strides"), 0, 1));
  const std::vector<int> dilations = Narrowed(WithHeight(node.Ints("dilations"), 0, 1));
  GR_TRY(Check(*gpu_,
               api.cudnnSetConvolutionNdDescriptor(
                   convolution_.get(), static_cast<int>(pads.size()), pads.data(), strides.data(),
                   dilations.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
               "cudnnSetConvolutionNdDescriptor"));
  GR_TRY(Check(
      *gpu_,
      api.cudnnSetConvolutionGroupCount(convolution_.get(), static_cast<int>(node.Int("group"))),
      "cudnnSetConvolutionGroupCount"));
  // For float32 the default lets cuDNN use TF32.
  cudnnMathType_t math = gpu_->allows_tf32() ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
  if (request.output().dtype != DType::kFloat32) math = CUDNN_TENSOR_OP_MATH;
  return Check(*gpu_, api.cudnnSetConvolutionMathType(convolution_.get(), math),
               "cudnnSetConvolutionMathType");
}

// By the heuristic rather than by timing, so that every process chooses alike.
Status CudnnConvolution::ChooseAlgorithm(cudnnHandle_t cudnn) {
  const Api& api = gpu_->api();
  // An algorithm may be listed twice: with and without tensor cores.
  std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
  int found = 0;
  GR_TRY(Check(*gpu_,
               api.cudnnGetConvolutionForwardAlgorithm_v7(
                   cudnn, input_.get(), weights_.get(), convolution_.get(), output_.get(),
                   static_cast<int>(ranked.size()), &found, ranked.data()),
               "cudnnGetConvolutionForwardAlgorithm_v7"));
  for (const cudnnConvolutionFwdAlgoPerf_t& candidate : std::span(ranked).first(found)) {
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
        cudnn, input_.get(), weights_.get(), convolution_.get(), output_.get(), candidate.algo,
        &bytes);
    if (Declines(result) || Bytes(bytes) > kMostWorkspace) continue;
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
                                       CUDNN_NOT_PROPAGATE_NAN, /*coef=*/0),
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
        cudnn, &one, input_.get(), args.inputs[0], weights_.get(), args.inputs[1],
        convolution_.get(), algorithm_, args.workspace, workspace_.count(),
        adds_residual ? &one : &zero, output_.get(), adds_residual ? args.inputs.back() : output,
        bias_.get(), args.inputs[kBiasInput], activation_.get(), output_.get(), output);
    // There is no query for the fused call, so only now can cuDNN decline it.
    if (!Declines(result)) {
      GR_TRY(gpu_->Check(result, "cudnnConvolutionBiasActivationForward"));
      return true;
    }
  }
  GR_TRY(gpu_->Check(
      api.cudnnConvolutionForward(cudnn, &one, input_.get(), args.inputs[0], weights_.get(),
                                  args.inputs[1], convolution_.get(), algorithm_, args.workspace,
                                  workspace_.count(), &zero, output_.get(), output),
      "cudnnConvolutionForward"));
  return false;
}

}  // namespace greenroom::cuda
