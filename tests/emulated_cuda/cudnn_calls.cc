// A stand-in for the convolutions of cuDNN's legacy API: descriptors and their rules.
#include <algorithm>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/capture.h"
#include "tests/emulated_cuda/convolution.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;
constexpr cudnnStatus_t kUnsupported = CUDNN_STATUS_NOT_SUPPORTED;
constexpr std::int64_t kMostElements = std::int64_t{1} << 31;

using Sizes = std::vector<std::int64_t>;

struct Library : Object {
  int device = 0;
  CUstream stream = nullptr;
};

struct Tensor : Object {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Sizes sizes;  // Empty until it is set.
  Sizes strides;
};

struct Filter : Object {
  Tensor tensor;
  bool channels_last = false;
};

struct Window : Object {
  Sizes pads, strides, dilations;
  int groups = 1;
  bool flipped = false;
  cudnnDataType_t compute = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct Activation : Object {
  cudnnActivationMode_t mode = CUDNN_ACTIVATION_SIGMOID;
  bool keeps_nan = false;
};

template <class T, class Handle>
void Create(Call& call, Handle* result) {
  Handle& handle = Out(result, kBad);
  handle = call.Add<Handle>(std::make_shared<T>());
}

template <class T>
void Destroy(Call& call, const void* handle) {
  call.Remove<T>(handle, kBad);
}

void CreateLibrary(Call& call, cudnnHandle_t* result) {
  const int device = call.Device();
  RefuseIfUnsafe(call.machine);
  Create<Library>(call, result);
  call.Find<Library>(*result)->device = device;
}

const Library& LibraryOf(const Call& call, cudnnHandle_t handle) {
  const Library& library = *call.Find<Library>(handle, kBad);
  Require(library.device == call.Device(), kBad, "the handle was made in another context");
  return library;
}

void SetStream(Call& call, cudnnHandle_t handle, cudaStream_t stream) {
  Library& library = *call.Find<Library>(handle, kBad);
  Require(call.Stream(stream).device == library.device, CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH,
          "the stream belongs to another context than the handle");
  library.stream = stream;
}

Sizes AtLeast(int least, const int* values, int count) {
  Require(values != nullptr, kBad, "an array is null");
  Sizes sizes(values, values + count);
  Require(std::ranges::min(sizes) >= least, kBad,
          "a size, stride or dilation is not positive, or a padding is negative");
  return sizes;
}

void RequireRank(int rank) {
  Require(rank > 0, kBad, "the rank is not positive");
  Require(rank >= 3 && rank <= CUDNN_DIM_MAX, kUnsupported, "the rank must be from 3 to 8");
}

void SetTensor(Call& call, cudnnTensorDescriptor_t handle, cudnnDataType_t type, int rank,
               const int* sizes, const int* strides) {
  Tensor& target = *call.Find<Tensor>(handle, kBad);
  RequireRank(rank);
  Tensor tensor;
  tensor.type = type;
  tensor.sizes = AtLeast(1, sizes, rank);
  tensor.strides = AtLeast(1, strides, rank);
  std::int64_t span = 1;
  for (int axis = 0; axis < rank; ++axis) {
    span += (tensor.sizes[axis] - 1) * tensor.strides[axis];
    Require(span <= kMostElements, kUnsupported, "a tensor spans more than 2^31 elements");
  }
  target = tensor;
}

void SetFilter(Call& call, cudnnFilterDescriptor_t handle, cudnnDataType_t type,
               cudnnTensorFormat_t format, int rank, const int* sizes) {
  Filter& target = *call.Find<Filter>(handle, kBad);
  RequireRank(rank);
  Require(format == CUDNN_TENSOR_NCHW || format == CUDNN_TENSOR_NHWC, kBad,
          "vectorised channels are for integers");
  Filter filter;
  filter.channels_last = format == CUDNN_TENSOR_NHWC;
  Tensor& tensor = filter.tensor;
  tensor.type = type;
  tensor.sizes = AtLeast(1, sizes, rank);  // (K, C, ...) in either format.
  tensor.strides.resize(rank);
  std::int64_t stride = 1;
  const auto place = [&](int axis) {
    tensor.strides[axis] = std::exchange(stride, stride * tensor.sizes[axis]);
    Require(stride <= kMostElements, kUnsupported, "a filter has more than 2^31 elements");
  };
  if (filter.channels_last) place(1);
  for (int axis = rank - 1; axis >= 2; --axis) place(axis);
  if (!filter.channels_last) place(1);
  place(0);
  target = filter;
}

void SetWindow(Call& call, cudnnConvolutionDescriptor_t handle, int rank, const int* pads,
               const int* strides, const int* dilations, cudnnConvolutionMode_t mode,
               cudnnDataType_t compute) {
  Window& target = *call.Find<Window>(handle, kBad);
  RequireRank(rank + 2);
  Window window = target;
  window.pads = AtLeast(0, pads, rank);
  window.strides = AtLeast(1, strides, rank);
  window.dilations = AtLeast(1, dilations, rank);
  window.flipped = mode == CUDNN_CONVOLUTION;
  window.compute = compute;
  target = window;
}

void SetGroups(Call& call, cudnnConvolutionDescriptor_t handle, int groups) {
  Require(groups > 0, kBad, "the group count is not positive");
  call.Find<Window>(handle, kBad)->groups = groups;
}

void SetMath(Call& call, cudnnConvolutionDescriptor_t handle, cudnnMathType_t math) {
  call.Find<Window>(handle, kBad)->math = math;
}

void SetActivation(Call& call, cudnnActivationDescriptor_t handle, cudnnActivationMode_t mode,
                   cudnnNanPropagation_t nan, double) {
  Activation& activation = *call.Find<Activation>(handle, kBad);
  activation.mode = mode;
  activation.keeps_nan = nan == CUDNN_PROPAGATE_NAN;
}

DeviceTensor WithDepth(const Tensor& tensor) {
  DeviceTensor view{.sizes = tensor.sizes, .strides = tensor.strides};
  if (tensor.type == CUDNN_DATA_HALF) view.type = Number::kFloat16;
  if (tensor.type == CUDNN_DATA_BFLOAT16) view.type = Number::kBFloat16;
  if (view.sizes.size() == 4) {
    view.sizes.insert(view.sizes.begin() + 2, 1);
    view.strides.insert(view.strides.begin() + 2, 0);
  }
  return view;
}

bool HasChannelsLast(const Tensor& tensor) {
  return tensor.sizes[1] == 1 || tensor.strides[1] == 1;
}

// The descriptors of one convolution, checked against each other.
class Problem {
 public:
  Problem(const Call& call, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
          cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t y)
      : x_(*call.Find<Tensor>(x, kBad)),
        y_(*call.Find<Tensor>(y, kBad)),
        filter_(*call.Find<Filter>(w, kBad)),
        window_(*call.Find<Window>(window, kBad)) {
    const Sizes& kernel = filter_.tensor.sizes;
    const std::size_t rank = x_.sizes.size();
    Require(rank >= 4 && y_.sizes.size() == rank && kernel.size() == rank &&
                window_.pads.size() == rank - 2,
            kBad, "the descriptors must be set, and agree on a rank of at least 4");
    Require(x_.type == filter_.tensor.type && x_.type == y_.type, kBad, "the types do not agree");
    Require(x_.sizes[1] == kernel[1] * window_.groups && kernel[0] % window_.groups == 0, kBad,
            "the channels do not agree with the filter and the groups");
    Require(y_.sizes[0] == x_.sizes[0] && y_.sizes[1] == kernel[0], kBad,
            "the output's batch or channels are wrong");
    for (std::size_t i = 0; i < rank - 2; ++i) {
      const std::int64_t room =
          x_.sizes[2 + i] + 2 * window_.pads[i] - ((kernel[2 + i] - 1) * window_.dilations[i] + 1);
      Require(room >= 0 && y_.sizes[2 + i] == room / window_.strides[i] + 1, kBad,
              "the output's size is not the one that the convolution gives");
    }
  }

  cudnnMathType_t math() const { return window_.math; }
  const Tensor& output() const { return y_; }

  // Why `algorithm` cannot do it, or null.
  const char* Obstacle(cudnnConvolutionFwdAlgo_t algorithm) const {
    if (x_.sizes.size() > 5) return "a convolution has two or three dimensions";
    if ((x_.type != CUDNN_DATA_FLOAT && x_.type != CUDNN_DATA_HALF &&
         x_.type != CUDNN_DATA_BFLOAT16) ||
        window_.compute != CUDNN_DATA_FLOAT) {
      return "only float32, float16 and bfloat16, computed in float32, are emulated";
    }
    if (filter_.channels_last && !(HasChannelsLast(x_) && HasChannelsLast(y_))) {
      return "an NHWC filter needs NHWC tensors";
    }
    if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM) return nullptr;
    if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM &&
        !(filter_.channels_last && x_.sizes.size() == 5)) {
      return nullptr;
    }
    return "this algorithm does not support the convolution";
  }

  static std::size_t WorkspaceSize(cudnnConvolutionFwdAlgo_t algorithm) {
    return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ? 0 : 1024;
  }

  Convolution Bind(cudnnConvolutionFwdAlgo_t algorithm, const void* alpha, const void* x,
                   const void* w, const void* beta, const void* y, void* workspace,
                   std::size_t workspace_size) const {
    const char* obstacle = Obstacle(algorithm);
    Require(obstacle == nullptr, kUnsupported, obstacle);
    Require(alpha != nullptr && x != nullptr && w != nullptr && beta != nullptr && y != nullptr,
            kBad, "a pointer is null");
    Convolution convolution{
        .x = WithDepth(x_),
        .w = WithDepth(filter_.tensor),
        .y = WithDepth(y_),
        .groups = window_.groups,
        .alpha = *static_cast<const float*>(alpha),
        .beta = *static_cast<const float*>(beta),
        .flipped = window_.flipped,
        // Even the default lets an Ampere GPU use TF32.
        .tf32 = x_.type == CUDNN_DATA_FLOAT && window_.math != CUDNN_FMA_MATH,
        .workspace = {std::bit_cast<Address>(workspace), WorkspaceSize(algorithm)}};
    Require(convolution.workspace.size <= (workspace == nullptr ? 0 : workspace_size), kBad,
            "the workspace is smaller than the algorithm needs");
    convolution.x.address = std::bit_cast<Address>(x);
    convolution.w.address = std::bit_cast<Address>(w);
    convolution.y.address = std::bit_cast<Address>(y);
    convolution.z = convolution.y;
    std::ranges::copy_backward(window_.pads, convolution.pads.end());
    std::ranges::copy_backward(window_.strides, convolution.strides.end());
    std::ranges::copy_backward(window_.dilations, convolution.dilations.end());
    return convolution;
  }

 private:
  const Tensor& x_;
  const Tensor& y_;
  const Filter& filter_;
  const Window& window_;
};

// As in the real list, algorithms that cannot do it follow those that can.
void GetAlgorithms(Call& call, cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                   cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t window,
                   cudnnTensorDescriptor_t y, int wanted, int* count,
                   cudnnConvolutionFwdAlgoPerf_t* results) {
  LibraryOf(call, handle);
  const Problem problem(call, x, w, window, y);
  Require(wanted > 0 && results != nullptr, kBad, "there is no room for a result");
  Out(count, kBad) = std::min<int>(wanted, CUDNN_CONVOLUTION_FWD_ALGO_COUNT);
  for (int i = 0; i < *count; ++i) {
    // The one with a workspace comes first, so that callers have to provide it.
    const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(i < 2 ? 1 - i : i);
    const bool works = problem.Obstacle(algorithm) == nullptr;
    results[i] = {.algo = algorithm,
                  .status = works ? CUDNN_STATUS_SUCCESS : kUnsupported,
                  .time = -1,
                  .memory = works ? Problem::WorkspaceSize(algorithm) : 0,
                  .determinism = CUDNN_DETERMINISTIC,
                  .mathType = problem.math()};
  }
}

void GetWorkspaceSize(Call& call, cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                      cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t window,
                      cudnnTensorDescriptor_t y, cudnnConvolutionFwdAlgo_t algorithm,
                      std::size_t* size) {
  LibraryOf(call, handle);
  if (Problem(call, x, w, window, y).Obstacle(algorithm) != nullptr) Refuse(kUnsupported);
  Out(size, kBad) = Problem::WorkspaceSize(algorithm);
}

void Forward(Call& call, cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_layout,
             const void* x, cudnnFilterDescriptor_t w_layout, const void* w,
             cudnnConvolutionDescriptor_t window, cudnnConvolutionFwdAlgo_t algorithm,
             void* workspace, std::size_t workspace_size, const void* beta,
             cudnnTensorDescriptor_t y_layout, void* y) {
  StreamState& stream = call.OwnStream(LibraryOf(call, handle).stream);
  const Problem problem(call, x_layout, w_layout, window, y_layout);
  call.Launch(stream, "cudnnConvolutionForward",
              problem.Bind(algorithm, alpha, x, w, beta, y, workspace, workspace_size));
}

void FusedForward(Call& call, cudnnHandle_t handle, const void* alpha,
                  cudnnTensorDescriptor_t x_layout, const void* x, cudnnFilterDescriptor_t w_layout,
                  const void* w, cudnnConvolutionDescriptor_t window,
                  cudnnConvolutionFwdAlgo_t algorithm, void* workspace, std::size_t workspace_size,
                  const void* beta, cudnnTensorDescriptor_t z_layout, const void* z,
                  cudnnTensorDescriptor_t bias_layout, const void* bias,
                  cudnnActivationDescriptor_t activation_handle, cudnnTensorDescriptor_t y_layout,
                  void* y) {
  StreamState& stream = call.OwnStream(LibraryOf(call, handle).stream);
  const Problem problem(call, x_layout, w_layout, window, y_layout);
  Convolution convolution =
      problem.Bind(algorithm, alpha, x, w, beta, y, workspace, workspace_size);
  const Tensor& output = problem.output();
  const Tensor& addend = *call.Find<Tensor>(z_layout, kBad);
  const Tensor& shift = *call.Find<Tensor>(bias_layout, kBad);
  const Activation& activation = *call.Find<Activation>(activation_handle, kBad);
  Sizes one_per_channel(output.sizes.size(), 1);
  one_per_channel[1] = output.sizes[1];

  Require(z != nullptr && bias != nullptr, kBad, "a pointer is null");
  Require(addend.sizes == output.sizes && addend.type == output.type, kBad,
          "z must have the shape and the type of y");
  Require(addend.strides == output.strides, kUnsupported, "z must have the strides of y");
  Require(shift.sizes == one_per_channel && shift.strides[1] == 1 && shift.type == output.type,
          kUnsupported, "the bias must be packed, of shape (1, K, 1, ...) and of the type of y");
  convolution.relu = activation.mode == CUDNN_ACTIVATION_RELU;
  convolution.relu_keeps_nan = activation.keeps_nan;
  Require(convolution.relu || (activation.mode == CUDNN_ACTIVATION_IDENTITY &&
                               algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM),
          kUnsupported, "the activation must be ReLU, or the identity with IMPLICIT_PRECOMP_GEMM");
  convolution.z.address = std::bit_cast<Address>(z);
  convolution.bias = {
      std::bit_cast<Address>(bias), convolution.y.type, convolution.y.sizes, {0, 1, 0, 0, 0}};
  call.Launch(stream, "cudnnConvolutionBiasActivationForward", std::move(convolution));
}

// Of the gradients' algorithms only number 1 is emulated, which is deterministic for both. It takes
// what this forward algorithm takes, with the same workspace.
constexpr cudnnConvolutionFwdAlgo_t kLikeGradient =
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;

void RequireGradientAlgorithm(int algorithm) {
  Require(algorithm == 1, kUnsupported, "only the gradients' algorithm 1 is emulated");
}

void GetDataWorkspaceSize(Call& call, cudnnHandle_t handle, cudnnFilterDescriptor_t w,
                          cudnnTensorDescriptor_t dy, cudnnConvolutionDescriptor_t window,
                          cudnnTensorDescriptor_t dx, cudnnConvolutionBwdDataAlgo_t algorithm,
                          std::size_t* size) {
  RequireGradientAlgorithm(algorithm);
  GetWorkspaceSize(call, handle, dx, w, window, dy, kLikeGradient, size);
}

void GetFilterWorkspaceSize(Call& call, cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                            cudnnTensorDescriptor_t dy, cudnnConvolutionDescriptor_t window,
                            cudnnFilterDescriptor_t dw, cudnnConvolutionBwdFilterAlgo_t algorithm,
                            std::size_t* size) {
  RequireGradientAlgorithm(algorithm);
  GetWorkspaceSize(call, handle, x, dw, window, dy, kLikeGradient, size);
}

void LaunchGradient(Call& call, cudnnHandle_t handle, const char* name, int algorithm,
                    ConvolutionGradient gradient) {
  RequireGradientAlgorithm(algorithm);
  Require(gradient.forward.beta == 0, kUnsupported, "adding to a gradient is not emulated");
  call.Launch(call.OwnStream(LibraryOf(call, handle).stream), name, std::move(gradient));
}

void BackwardData(Call& call, cudnnHandle_t handle, const void* alpha,
                  cudnnFilterDescriptor_t w_layout, const void* w,
                  cudnnTensorDescriptor_t dy_layout, const void* dy,
                  cudnnConvolutionDescriptor_t window, cudnnConvolutionBwdDataAlgo_t algorithm,
                  void* workspace, std::size_t workspace_size, const void* beta,
                  cudnnTensorDescriptor_t dx_layout, void* dx) {
  const Problem problem(call, dx_layout, w_layout, window, dy_layout);
  LaunchGradient(call, handle, "cudnnConvolutionBackwardData", algorithm,
                 {problem.Bind(kLikeGradient, alpha, dx, w, beta, dy, workspace, workspace_size)});
}

void BackwardFilter(Call& call, cudnnHandle_t handle, const void* alpha,
                    cudnnTensorDescriptor_t x_layout, const void* x,
                    cudnnTensorDescriptor_t dy_layout, const void* dy,
                    cudnnConvolutionDescriptor_t window, cudnnConvolutionBwdFilterAlgo_t algorithm,
                    void* workspace, std::size_t workspace_size, const void* beta,
                    cudnnFilterDescriptor_t dw_layout, void* dw) {
  const Problem problem(call, x_layout, dw_layout, window, dy_layout);
  LaunchGradient(call, handle, "cudnnConvolutionBackwardFilter", algorithm,
                 {problem.Bind(kLikeGradient, alpha, x, dw, beta, dy, workspace, workspace_size),
                  /*of_weights=*/true});
}

const char* StatusName(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == kBad) return "CUDNN_STATUS_BAD_PARAM";
  if (category == kUnsupported) return "CUDNN_STATUS_NOT_SUPPORTED";
  return category == CUDNN_STATUS_EXECUTION_FAILED ? "CUDNN_STATUS_EXECUTION_FAILED"
                                                   : "CUDNN_STATUS_INTERNAL_ERROR";
}

}  // namespace

void BindCudnnCalls(Api& api) {
  api.cudnnGetErrorString = &StatusName;
  GR_BIND(cudnnCreate, CreateLibrary);
  GR_BIND(cudnnDestroy, Destroy<Library>);
  GR_BIND(cudnnSetStream, SetStream);
  GR_BIND(cudnnCreateTensorDescriptor, Create<Tensor>);
  GR_BIND(cudnnDestroyTensorDescriptor, Destroy<Tensor>);
  GR_BIND(cudnnSetTensorNdDescriptor, SetTensor);
  GR_BIND(cudnnCreateFilterDescriptor, Create<Filter>);
  GR_BIND(cudnnDestroyFilterDescriptor, Destroy<Filter>);
  GR_BIND(cudnnSetFilterNdDescriptor, SetFilter);
  GR_BIND(cudnnCreateConvolutionDescriptor, Create<Window>);
  GR_BIND(cudnnDestroyConvolutionDescriptor, Destroy<Window>);
  GR_BIND(cudnnSetConvolutionNdDescriptor, SetWindow);
  GR_BIND(cudnnSetConvolutionGroupCount, SetGroups);
  GR_BIND(cudnnSetConvolutionMathType, SetMath);
  GR_BIND(cudnnCreateActivationDescriptor, Create<Activation>);
  GR_BIND(cudnnDestroyActivationDescriptor, Destroy<Activation>);
  GR_BIND(cudnnSetActivationDescriptor, SetActivation);
  GR_BIND(cudnnGetConvolutionForwardAlgorithm_v7, GetAlgorithms);
  GR_BIND(cudnnGetConvolutionForwardWorkspaceSize, GetWorkspaceSize);
  GR_BIND(cudnnConvolutionForward, Forward);
  GR_BIND(cudnnConvolutionBiasActivationForward, FusedForward);
  GR_BIND(cudnnGetConvolutionBackwardDataWorkspaceSize, GetDataWorkspaceSize);
  GR_BIND(cudnnGetConvolutionBackwardFilterWorkspaceSize, GetFilterWorkspaceSize);
  GR_BIND(cudnnConvolutionBackwardData, BackwardData);
  GR_BIND(cudnnConvolutionBackwardFilter, BackwardFilter);
}

}  // namespace greenroom::cuda::emulated
