#pragma once

#include <utility>

#include "device/cuda/device_code/window_parameters.h"
#include "device/cuda/kernels/grid.h"

namespace greenroom::cuda {

// A Conv node on our own kernel, which takes any padding, size and alignment. It reuses no operand
// between threads, which costs a depthwise convolution little and others much. Its input and output
// are channels last. Immutable.
class DirectConvolution {
 public:
  // Whether each output channel reads the input channel of its own number alone.
  static bool IsDepthwise(const KernelRequest& request);
  // Channels last, as for cuDNN; for a depthwise convolution, the output channels are innermost.
  static Layout WeightsLayout(const KernelRequest& request);

  static Result<DirectConvolution> Prepare(const KernelRequest& request, Gpu& gpu);

  // Whether it does the node's bias and expression too.
  bool fuses() const { return fuses_; }

  Status Launch(const LaunchArgs& args) const;

 private:
  DirectConvolution(Grid grid, const ConvolutionParameters& parameters, bool fuses)
      : grid_(std::move(grid)), parameters_(parameters), fuses_(fuses) {}

  Grid grid_;
  ConvolutionParameters parameters_;
  bool fuses_;
};

}  // namespace greenroom::cuda
