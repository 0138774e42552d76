// The CUDA device's kernels, and what they are built from.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "device/cuda/device_code/geometry.h"
#include "device/cuda/kernels/kernel_table.h"
#include "device/cuda/launch_target.h"
#include "device/kernel.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cuda {

struct KernelDef {
  bool (*supports)(const Graph& graph, const Node& node);
  Result<BuiltKernel> (*build)(const KernelRequest& request, const BuildContext& context);
};

KernelDef CopyKernel();
KernelDef SizesKernel();
KernelDef ConcatKernel();
KernelDef TopKKernel();
KernelDef ElementwiseKernel();
KernelDef ConvolutionKernel();
KernelDef ConvTransposeKernel();
KernelDef MatMulKernel();
KernelDef PoolKernel();
KernelDef LayerNormKernel();
KernelDef SoftmaxKernel();
KernelDef ReduceKernel();
KernelDef ArgReduceKernel();
KernelDef CumSumKernel();
KernelDef GatherKernel();
KernelDef GatherElementsKernel();
KernelDef GatherNdKernel();
KernelDef ScatterElementsKernel();
KernelDef ScatterNdKernel();
KernelDef ConvolutionGradKernel();
KernelDef MaxPoolIndicesKernel();
KernelDef MaxPoolGradKernel();
KernelDef AveragePoolGradKernel();
KernelDef BatchNormKernel();
KernelDef LayerNormTrainingKernel();
KernelDef NormGradKernel();
KernelDef AttentionKernel();
KernelDef AttentionGradKernel();
KernelDef CrossEntropyKernel();
KernelDef EmbeddingGradKernel();
KernelDef RandomUniformKernel();
KernelDef DropoutKernel();
KernelDef UpdateKernel();
KernelDef UpdatesKernel();

inline bool Always(const Graph& /*graph*/, const Node& /*node*/) { return true; }

// float32, float16 or bfloat16.
inline bool AccumulatesInFloat32(DType dtype) { return IsFloat(dtype) && dtype != DType::kFloat64; }

// These two look at the first input.
bool TakesFloats(const Graph& graph, const Node& node);
bool ComputesInFloat32(const Graph& graph, const Node& node);

// Whether every input that is present has one and the same type that accumulates in float32.
bool TakesOneFloatType(const Graph& graph, const Node& node);

inline bool IsVectorAligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kVectorBytes == 0;
}

inline LaunchTarget& TargetOf(const LaunchArgs& args) {
  return static_cast<LaunchTarget&>(args.stream);
}

// A rough time for a kernel that does `products` multiplications and moves so many bytes, or each
// of its tensors once. Only its size beside that of other kernels matters.
double RoughNanoseconds(Bytes moved, double products = 0);
double RoughNanoseconds(const KernelRequest& request, double products = 0);

// A plan with every operand dense and row-major, and the time that it takes to move them.
KernelPlan DensePlan(const KernelRequest& request, std::string implementation);

// kAdd for a mean.
Opcode CombiningOpcode(Reduction reduction);

// A kernel that calls `launch`, which owns all that it needs.
template <class Launcher>
BuiltKernel MakeKernel(KernelPlan plan, Launcher launch) {
  struct Launching final : Kernel {
    explicit Launching(Launcher from) : launcher(std::move(from)) {}
    Status Launch(const LaunchArgs& args) const override { return launcher(args); }
    Launcher launcher;
  };
  return {std::make_unique<Launching>(std::move(launch)), std::move(plan)};
}

}  // namespace greenroom::cuda
