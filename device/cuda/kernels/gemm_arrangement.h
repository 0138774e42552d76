#pragma once

#include <array>

#include "device/cuda/kernels/cublas_gemm.h"
#include "graph/tensor/layout.h"

namespace greenroom::cuda {

// How a MatMul with a dense output becomes calls of cuBLASLt, which has one batch axis.
struct GemmArrangement {
  // The layouts that it reads: the given ones where that is possible and takes few calls.
  Layout a;
  Layout b;
  GemmProblem problem;  // Of one call, with no epilogue.
  // Where each call starts in a, b and the output. These have one element for each call.
  std::array<Layout, 3> calls;

  static GemmArrangement For(const Layout& a, const Layout& b, const TensorType& output);
};

}  // namespace greenroom::cuda
