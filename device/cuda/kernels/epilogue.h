// What follows a product: its bias and its Expression. Either the product's own kernel does all of
// that, or a pass over the output does afterwards.
#pragma once

#include <cstddef>
#include <optional>

#include "device/cuda/kernels/elementwise_launch.h"

namespace greenroom::cuda {

inline constexpr size_t kBiasInput = 2;

// An expression of the form activation(product + residual), which is what the libraries can fuse.
struct SimpleEpilogue {
  bool adds_residual = false;  // It is input kFirstEpilogueInput.
  Instruction activation;      // kIdentity if there is none.

  static std::optional<SimpleEpilogue> Of(const Node& node);
};

bool SupportsEpiloguePass(const Node& node);

// Asks `plan` for the bias as a vector, and for the other operands in the layout of its output.
void PlanEpilogueInputs(const KernelRequest& request, KernelPlan& plan);

// The pass for inputs planned so, in place on `output`; nothing if it has no work. The bias runs
// along `channel_axis`.
Result<std::optional<ElementwiseLaunch>> PrepareEpiloguePass(const KernelRequest& request, Gpu& gpu,
                                                             const Layout& output,
                                                             size_t channel_axis);

}  // namespace greenroom::cuda
