#pragma once

#include <cstdint>

namespace greenroom {

// How GraphBuilder::Minimize updates weights. The arithmetic is that of torch.optim.
struct Optimizer {
  enum class Kind : std::uint8_t { kAdamW, kSgd };

  // What ranks average in a step that accumulates.
  enum class Exchange : std::uint8_t {
    kGradients,
    // Their sums, which must be among CompileOptions::own_variables. They are then equal.
    kSums,
    // The step adds to the rank's own sums and never updates. It is for a second graph, which takes
    // the place of one with kSums in the steps between two updates.
    kNothing,
  };
  // After a weight's name, that of the variable that accumulates its gradients.
  static constexpr const char* kSumSuffix = ".gradient_sum";

  Kind kind = Kind::kAdamW;
  double weight_decay = 0;  // Decoupled for AdamW, and an L2 penalty for SGD.
  // Whether weights with fewer than two axes, such as biases and norms' scales, are spared it.
  bool decay_only_matrices = false;
  double momentum = 0;  // For SGD.
  double beta1 = 0.9;   // These three are for AdamW.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  // Above 0, the gradients are scaled down together so that their norm is at most this.
  double max_gradient_norm = 0;
  // The weights change in every so many steps, by the mean of those steps' gradients.
  std::int64_t accumulation_steps = 1;
  Exchange exchange = Exchange::kGradients;
};

}  // namespace greenroom
