#pragma once

#include "device/cuda/kernels/cudnn_problem.h"
#include "device/cuda/kernels/kernels.h"

namespace greenroom::cuda {

// A Conv node on cuDNN, with its algorithm chosen. Its input, weights and output are channels last.
// Immutable; the Gpu must outlive it.
class CudnnConvolution {
 public:
  // Unsupported if cuDNN cannot express the convolution, or has no deterministic algorithm for it.
  static Result<CudnnConvolution> Prepare(const KernelRequest& request,
                                          const BuildContext& context);

  Bytes workspace() const { return workspace_; }
  // Whether it expects to do the node's bias and expression too.
  bool fuses() const { return activation_ != nullptr; }

  // Queues the convolution, and returns whether that includes the bias and the expression.
  Result<bool> Launch(const LaunchArgs& args) const;

 private:
  explicit CudnnConvolution(Gpu& gpu) : gpu_(&gpu) {}

  Status ChooseAlgorithm(cudnnHandle_t cudnn);
  Status DescribeEpilogue(const KernelRequest& request);

  Gpu* gpu_;
  CudnnProblem problem_;
  cudnnConvolutionFwdAlgo_t algorithm_ = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  Bytes workspace_;
  // Both are null unless it fuses.
  Descriptor<cudnnTensorDescriptor_t> bias_;
  Descriptor<cudnnActivationDescriptor_t> activation_;
};

}  // namespace greenroom::cuda
