// The arithmetic of the optimizer updates of training_ops.h, written once for vectors, scalars and
// any device.
#pragma once

#include <cmath>

#include "graph/kernel_ops/host_device.h"
#include "graph/kernel_ops/training_ops.h"

// Each formula assigns to the variables that it names. `rate(index)` gives an entry of the rates in
// their type, and `has(index)` whether that is not 0. A term that is switched off is left out, as 0
// times an infinity would be NaN. They are macros because a vector's functions cannot be inlined
// into a template that was compiled for another instruction set.
#define GR_ADAM_UPDATE(weight, mean, square, gradient, rate, has, root)                 \
  do {                                                                                  \
    using Rate = ::greenroom::kernel_op::AdamRate;                                      \
    auto g = gradient * rate(Rate::kGradientScale);                                     \
    if (has(Rate::kPenalty)) g = g + weight * rate(Rate::kPenalty);                     \
    mean = mean + (g - mean) * rate(Rate::kMeanGain);                                   \
    square = square * rate(Rate::kSquareDecay) + g * rate(Rate::kSquareGain) * g;       \
    const auto spread = root(square) / rate(Rate::kCorrection) + rate(Rate::kEpsilon);  \
    weight = weight * rate(Rate::kWeightDecay) - rate(Rate::kStepSize) * mean / spread; \
  } while (false)

#define GR_MOMENTUM_UPDATE(weight, velocity, gradient, rate, has)                  \
  do {                                                                             \
    using Rate = ::greenroom::kernel_op::MomentumRate;                             \
    auto g = gradient * rate(Rate::kGradientScale);                                \
    if (has(Rate::kPenalty)) g = g + weight * rate(Rate::kPenalty);                \
    velocity = velocity * rate(Rate::kMomentum) + g * rate(Rate::kGain);           \
    auto change = velocity * rate(Rate::kVelocityStep);                            \
    if (has(Rate::kGradientStep)) change = g * rate(Rate::kGradientStep) + change; \
    weight = weight - change;                                                      \
  } while (false)

namespace greenroom {

// T is float or double. These two recognise the rates with which an update changes nothing, as in
// the middle of an accumulation. It must then change nothing even if the gradient is not finite.
template <class T>
GR_HOST_DEVICE bool AdamIsIdle(const T* rates) {
  using Rate = kernel_op::AdamRate;
  const auto rate = [rates](Rate index) { return rates[static_cast<int>(index)]; };
  return rate(Rate::kMeanGain) == 0 && rate(Rate::kSquareDecay) == 1 &&
         rate(Rate::kSquareGain) == 0 && rate(Rate::kWeightDecay) == 1 &&
         rate(Rate::kStepSize) == 0;
}

template <class T>
GR_HOST_DEVICE bool MomentumIsIdle(const T* rates) {
  using Rate = kernel_op::MomentumRate;
  const auto rate = [rates](Rate index) { return rates[static_cast<int>(index)]; };
  return rate(Rate::kMomentum) == 1 && rate(Rate::kGain) == 0 && rate(Rate::kGradientStep) == 0 &&
         rate(Rate::kVelocityStep) == 0;
}

template <class T>
GR_HOST_DEVICE void AdamStep(T& weight, T& mean, T& square, T gradient, const T* rates) {
  if (AdamIsIdle(rates)) return;
  const auto rate = [rates](kernel_op::AdamRate index) { return rates[static_cast<int>(index)]; };
  const auto has = [rate](kernel_op::AdamRate index) { return rate(index) != 0; };
  GR_ADAM_UPDATE(weight, mean, square, gradient, rate, has, std::sqrt);
}

template <class T>
GR_HOST_DEVICE void MomentumStep(T& weight, T& velocity, T gradient, const T* rates) {
  if (MomentumIsIdle(rates)) return;
  const auto rate = [rates](kernel_op::MomentumRate index) {
    return rates[static_cast<int>(index)];
  };
  const auto has = [rate](kernel_op::MomentumRate index) { return rate(index) != 0; };
  GR_MOMENTUM_UPDATE(weight, velocity, gradient, rate, has);
}

}  // namespace greenroom
