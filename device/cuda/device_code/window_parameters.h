// Parameters of the kernels that slide a window over a channels-last tensor of floats.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

inline constexpr int kWindowAxes = 3;

struct WindowAxis {
  Divisor output;
  int input;
  int taps;
  int stride;
  int dilation;
  int padding;  // Before the first element.
};

struct WindowOperands {
  const void* input;
  void* output;
  DType dtype = DType::kFloat32;
  Groups groups;  // A row is the output channels of one position.
  std::int64_t input_channels;
  WindowAxis axes[kWindowAxes];  // A tensor with fewer gets leading axes of one element.
};

struct PoolParameters {
  WindowOperands operands;
  bool average;
  bool counts_padding;
};

// The lanes of a thread either share their input channels, or have one each.
struct ConvolutionParameters {
  WindowOperands operands;
  const void* weights;
  const void* bias;  // Or null.
  Divisor outputs_per_group;
  std::int64_t inputs_per_group;
  std::int64_t input_lane_stride;  // 0 or 1.
  // The weights of one tap's input channels are neighbours.
  std::int64_t weight_output_stride;
  std::int64_t weight_tap_stride;
  // The result is clipped to these.
  float lowest;
  float highest;
};

struct MaximaParameters {
  WindowOperands window;
  bool as_taps;
  Divisor channels;
  Divisor places;  // Of one image of the input.
};

// Weights and their gradient are channels last too.
struct WindowGradientParameters {
  WindowOperands window;  // The forward op's, without addresses.
  Divisor inputs[kWindowAxes];
  Divisor strides[kWindowAxes];
  Groups groups;  // Of dx: a row is the channels of one position.
  const void* dy;
  const void* other;  // The weights, the input, the maxima's taps, or null for an average.
  void* result;

  bool counts_padding;

  Divisor taps;
  Divisor inputs_per_group;
  Divisor outputs_per_group;
  Teams parts;  // For dw: [output positions, weights], cut into parts.
};

}  // namespace greenroom::cuda
