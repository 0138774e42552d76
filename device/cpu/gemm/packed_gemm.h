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

// `count` rows, from `first` on, that are to be written `stride` apart.
struct GatheredRows {
  std::int64_t first;
  std::int64_t count;
  float* to;
  std::int64_t stride;
  float* scratch;  // The thread's own. It keeps its contents through one launch.
  bool is_first;   // Of the thread's calls in this launch.
};

// A node's work as a matrix of rows x depth times one of depth x columns. The matmul, and each
// operand of the epilogue, is a dense matrix.
struct GemmProblem {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  WeightOrder order;

  // The rows lie in input 0, this far apart, unless `gather` is set, which then writes them.
  std::int64_t row_stride = 0;
  std::function<void(const LaunchArgs& args, const GatheredRows& rows)> gather;
  std::int64_t gather_scratch = 0;  // In elements, for each thread.
  // Serves any packing that the plan has for the gather.
  std::function<void(const Tensor& constant, float* to)> pack_for_gather;

  // Several matrices of one shape may meet the same rows, with inputs and outputs as in MatMuls.
  std::int64_t matrices = 1;
  bool bfloat16 = false;  // Both sides are rounded to it.

  PanelFormat::Kind kind() const {
    return bfloat16 ? PanelFormat::Kind::kBfloat16 : PanelFormat::KindFor(depth, columns);
  }
  bool copies_rows() const { return gather || kind() != PanelFormat::Kind::kPlain; }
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
