#include "device/cuda/kernels/kernel_table.h"

#include <string_view>
#include <unordered_map>

#include "base/errors.h"
#include "device/cuda/kernels/kernels.h"
#include "graph/kernel_ops.h"

namespace greenroom::cuda {
namespace {

const KernelDef* FindKernel(std::string_view op) {
  static const std::unordered_map<std::string_view, KernelDef> kKernels = {
      {kernel_op::kCopy, CopyKernel()},
      {kernel_op::kConcat, ConcatKernel()},
      {kernel_op::kElementwise, ElementwiseKernel()},
      {kernel_op::kConv, ConvolutionKernel()},
      {kernel_op::kMatMul, MatMulKernel()},
      {kernel_op::kMaxPool, PoolKernel()},
      {kernel_op::kAveragePool, PoolKernel()},
      {kernel_op::kLayerNorm, LayerNormKernel()},
      {kernel_op::kSoftmax, SoftmaxKernel()},
      {kernel_op::kReduce, ReduceKernel()},
      {kernel_op::kArgReduce, ArgReduceKernel()},
      {kernel_op::kCumSum, CumSumKernel()},
      {kernel_op::kGather, GatherKernel()},
      {kernel_op::kGatherElements, GatherElementsKernel()},
      {kernel_op::kGatherNd, GatherNdKernel()},
  };
  const auto found = kKernels.find(op);
  return found == kKernels.end() ? nullptr : &found->second;
}

}  // namespace

bool HasKernel(const Graph& graph, const Node& node) {
  const KernelDef* const def = FindKernel(node.op);
  return def != nullptr && def->supports(graph, node);
}

Result<BuiltKernel> BuildKernel(const KernelRequest& request, Gpu& gpu, cudnnHandle_t cudnn) {
  if (!HasKernel(request.graph, request.node)) {
    return Unsupported("CUDA has no kernel for {} on {}", request.node.OpLabel(),
                       request.input(0).ToString());
  }
  return FindKernel(request.node.op)->build(request, {gpu, cudnn});
}

}  // namespace greenroom::cuda
