// Float32 matmuls with constant weights, which are packed once, in a format that suits every
// number of rows. Building one generates no code, so it costs a few microseconds.
#pragma once

#include <cstdint>
#include <functional>

#include "device/cpu/gemm/pack_panels.h"
#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

// So few weights stay in the second-level cache from one block of rows to the next.
inline constexpr std::int64_t kCachedWeights = 80 << 10;

// A node's work as a matrix of rows x depth times one of depth x columns. The matmul, and each
// operand of the epilogue, is a dense matrix.
struct GemmProblem {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  WeightOrder order;

  // The rows lie in input 0, this far apart, unless `gather` is set. That writes `count` of them,
  // from `first` on, `stride` apart.
  std::int64_t row_stride = 0;
  std::function<void(const LaunchArgs& args, std::int64_t first, std::int64_t count, float* to,
                     std::int64_t stride)>
      gather;

  // Several matrices of one shape may meet the same rows, with inputs and outputs as in MatMuls.
  std::int64_t matrices = 1;
  bool bfloat16 = false;  // Both sides are rounded to it.

  bool copies_rows() const { return gather || bfloat16; }
};

// `plan` has the layouts.
BuiltKernel BuildPackedGemm(const KernelRequest& request, const Context& context,
                            GemmProblem problem, KernelPlan plan);

// For a MatMul whose right side is a constant matrix.
bool SuitsPackedMatMul(const Graph& graph, const Node& node);
BuiltKernel BuildPackedMatMul(const KernelRequest& request, const Context& context);

KernelDef MatMulsKernel();
KernelDef GatherColumnsKernel();

}  // namespace greenroom::cpu
