// The arithmetic of the optimizer updates of training_ops.h, written once for vectors, scalars and
// any device.
#pragma once

#include <cmath>

#include "graph/host_device.h"
#include "graph/training_ops.h"

// Each formula assigns to the variables that it names. `rate(index)` gives an entry of the rates in
// their type. They are macros because a vector's functions cannot be inlined into a template that
// was compiled for another instruction set.
#define GR_ADAM_UPDATE(weight, mean, square, gradient, rate, root)                        \
  do {                                                                                    \
    using Rate = ::greenroom::kernel_op::AdamRate;                                        \
    const auto g = gradient * rate(Rate::kGradientScale) + weight * rate(Rate::kPenalty); \
    mean = mean + (g - mean) * rate(Rate::kMeanGain);                                     \
    square = square * rate(Rate::kSquareDecay) + g * g * rate(Rate::kSquareGain);         \
    const auto spread = root(square) / rate(Rate::kCorrection) + rate(Rate::kEpsilon);    \
    weight = weight * rate(Rate::kWeightDecay) - rate(Rate::kStepSize) * mean / spread;   \
  } while (false)

#define GR_MOMENTUM_UPDATE(weight, velocity, gradient, rate)                                  \
  do {                                                                                        \
    using Rate = ::greenroom::kernel_op::MomentumRate;                                        \
    const auto g = gradient * rate(Rate::kGradientScale) + weight * rate(Rate::kPenalty);     \
    velocity = velocity * rate(Rate::kMomentum) + g * rate(Rate::kGain);                      \
    weight = weight - (g * rate(Rate::kGradientStep) + velocity * rate(Rate::kVelocityStep)); \
  } while (false)

namespace greenroom {

// T is float or double.
template <class T>
GR_HOST_DEVICE void AdamStep(T& weight, T& mean, T& square, T gradient, const T* rates) {
  const auto rate = [rates](kernel_op::AdamRate index) { return rates[static_cast<int>(index)]; };
  GR_ADAM_UPDATE(weight, mean, square, gradient, rate, std::sqrt);
}

template <class T>
GR_HOST_DEVICE void MomentumStep(T& weight, T& velocity, T gradient, const T* rates) {
  const auto rate = [rates](kernel_op::MomentumRate index) {
    return rates[static_cast<int>(index)];
  };
  GR_MOMENTUM_UPDATE(weight, velocity, gradient, rate);
}

}  // namespace greenroom
