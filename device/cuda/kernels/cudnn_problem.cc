#include "device/cuda/kernels/cudnn_problem.h"

#include <limits>
#include <vector>

#include "base/errors.h"

namespace greenroom::cuda {
namespace {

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
bool PadsEvenly(const Window& window) {
  const Node& node = window.node;
  for (size_t i = 0; i < node.Ints("strides").size(); ++i) {
    const std::int64_t reach = (window.taps[i] - 1) * node.Ints("dilations")[i] + 1;
    const std::int64_t room = window.input[2 + i] + 2 * node.Ints("pads_begin")[i] - reach;
    if (room < 0 || room / node.Ints("strides")[i] + 1 != window.output[2 + i]) return false;
  }
  return true;
}

Result<Descriptor<cudnnFilterDescriptor_t>> DescribeWeights(Gpu& gpu, const Window& window) {
  const Api& api = gpu.api();
  GR_ASSIGN(auto weights, MakeDescriptor<cudnnFilterDescriptor_t>(
                              gpu, "cudnnCreateFilterDescriptor", api.cudnnCreateFilterDescriptor,
                              api.cudnnDestroyFilterDescriptor));
  const std::vector<int> dims = Narrowed(WithHeight(window.Weights(), 2, 1));
  GR_TRY(CheckAccepted(
      gpu,
      api.cudnnSetFilterNdDescriptor(weights.get(), CudnnType(window.dtype), CUDNN_TENSOR_NHWC,
                                     static_cast<int>(dims.size()), dims.data()),
      "cudnnSetFilterNdDescriptor"));
  return weights;
}

Result<Descriptor<cudnnConvolutionDescriptor_t>> DescribeConvolution(Gpu& gpu,
                                                                     const Window& window) {
  const Api& api = gpu.api();
  const Node& node = window.node;
  GR_ASSIGN(auto convolution,
            MakeDescriptor<cudnnConvolutionDescriptor_t>(gpu, "cudnnCreateConvolutionDescriptor",
                                                         api.cudnnCreateConvolutionDescriptor,
                                                         api.cudnnDestroyConvolutionDescriptor));
  const std::vector<int> pads = Narrowed(WithHeight(node.Ints("pads_begin"), 0, 0));
  const std::vector<int> strides = Narrowed(WithHeight(node.Ints("strides"), 0, 1));
  const std::vector<int> dilations = Narrowed(WithHeight(node.Ints("dilations"), 0, 1));
  GR_TRY(CheckAccepted(
      gpu,
      api.cudnnSetConvolutionNdDescriptor(convolution.get(), static_cast<int>(pads.size()),
                                          pads.data(), strides.data(), dilations.data(),
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
      "cudnnSetConvolutionNdDescriptor"));
  GR_TRY(CheckAccepted(
      gpu,
      api.cudnnSetConvolutionGroupCount(convolution.get(), static_cast<int>(node.Int("group"))),
      "cudnnSetConvolutionGroupCount"));
  // For float32 the default lets cuDNN use TF32.
  cudnnMathType_t math = gpu.tf32().convolutions ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
  if (window.dtype != DType::kFloat32) math = CUDNN_TENSOR_OP_MATH;
  GR_TRY(CheckAccepted(gpu, api.cudnnSetConvolutionMathType(convolution.get(), math),
                       "cudnnSetConvolutionMathType"));
  return convolution;
}

}  // namespace

Status CheckAccepted(Gpu& gpu, cudnnStatus_t result, std::string_view call) {
  return Declines(result) ? Unsupported("{} declines the convolution", call)
                          : gpu.Check(result, call);
}

Result<Descriptor<cudnnTensorDescriptor_t>> DescribeTensor(Gpu& gpu, const TensorType& type) {
  const Api& api = gpu.api();
  const Layout layout = Layout::ChannelsLast(WithHeight(type.dims, 2, 1));
  GR_ASSIGN(auto tensor, MakeDescriptor<cudnnTensorDescriptor_t>(gpu, "cudnnCreateTensorDescriptor",
                                                                 api.cudnnCreateTensorDescriptor,
                                                                 api.cudnnDestroyTensorDescriptor));
  GR_TRY(CheckAccepted(gpu,
                       api.cudnnSetTensorNdDescriptor(
                           tensor.get(), CudnnType(type.dtype), static_cast<int>(layout.rank()),
                           Narrowed(layout.dims).data(), Narrowed(layout.strides).data()),
                       "cudnnSetTensorNdDescriptor"));
  return tensor;
}

Result<CudnnProblem> CudnnProblem::Describe(Gpu& gpu, const Window& window) {
  for (const Dims& dims : {window.input, window.Weights(), window.output}) {
    const std::int64_t count = ElementCount(dims);
    if (count == 0 || count > std::numeric_limits<int>::max()) {
      return Unsupported("cuDNN takes no tensor of {} elements", count);
    }
  }
  if (!PadsEvenly(window)) return Unsupported("cuDNN pads both ends of an axis alike");
  CudnnProblem problem;
  GR_ASSIGN(problem.input, DescribeTensor(gpu, {window.dtype, window.input}));
  GR_ASSIGN(problem.output, DescribeTensor(gpu, {window.dtype, window.output}));
  GR_ASSIGN(problem.weights, DescribeWeights(gpu, window));
  GR_ASSIGN(problem.convolution, DescribeConvolution(gpu, window));
  return problem;
}

}  // namespace greenroom::cuda
