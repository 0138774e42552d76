#pragma once

#include <string_view>

#include "device/cuda/kernels/descriptor.h"
#include "device/cuda/kernels/window.h"

namespace greenroom::cuda {

// A convolution as cuDNN describes it, for the forward op and for its gradients alike. The input,
// the weights and the output are channels last.
struct CudnnProblem {
  // Unsupported if cuDNN cannot express it.
  static Result<CudnnProblem> Describe(Gpu& gpu, const Window& window);

  Descriptor<cudnnTensorDescriptor_t> input;
  Descriptor<cudnnFilterDescriptor_t> weights;
  Descriptor<cudnnTensorDescriptor_t> output;
  Descriptor<cudnnConvolutionDescriptor_t> convolution;
};

inline constexpr Bytes kMostCudnnWorkspace = Bytes::MiB(256);

// Whether cuDNN finds the problem valid, and cannot do it.
inline bool Declines(cudnnStatus_t result) {
  return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED &&
         !IsBrokenInstallation(result);
}

// As Gpu::Check, but Unsupported for a problem that cuDNN declines.
Status CheckAccepted(Gpu& gpu, cudnnStatus_t result, std::string_view call);

Result<Descriptor<cudnnTensorDescriptor_t>> DescribeTensor(Gpu& gpu, const TensorType& type);

}  // namespace greenroom::cuda
