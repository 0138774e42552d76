#include "device/cuda/kernels/kernel_table.h"

#include <string_view>
#include <unordered_map>

#include "base/errors.h"
#include "device/cuda/kernels/kernels.h"
#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/storage_types.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda {
namespace {

const KernelDef* FindKernel(std::string_view op) {
  // Never destroyed, so that it outlives threads that run during exit.
  static const auto& kKernels = *new std::unordered_map<std::string_view, KernelDef>{
      {kernel_op::kCopy, CopyKernel()},
      {kernel_op::kBitCast, CopyKernel()},
      {kernel_op::kSizes, SizesKernel()},
      {kernel_op::kTopK, TopKKernel()},
      {kernel_op::kConcat, ConcatKernel()},
      {kernel_op::kElementwise, ElementwiseKernel()},
      {kernel_op::kConv, ConvolutionKernel()},
      {kernel_op::kConvTranspose, ConvTransposeKernel()},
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
      {kernel_op::kScatterElements, ScatterElementsKernel()},
      {kernel_op::kScatterNd, ScatterNdKernel()},
      {kernel_op::kConvInputGrad, ConvolutionGradKernel()},
      {kernel_op::kConvWeightGrad, ConvolutionGradKernel()},
      {kernel_op::kMaxPoolIndices, MaxPoolIndicesKernel()},
      {kernel_op::kMaxPoolGrad, MaxPoolGradKernel()},
      {kernel_op::kAveragePoolGrad, AveragePoolGradKernel()},
      {kernel_op::kBatchNormTraining, BatchNormKernel()},
      {kernel_op::kBatchNormGrad, NormGradKernel()},
      {kernel_op::kLayerNormTraining, LayerNormTrainingKernel()},
      {kernel_op::kLayerNormGrad, NormGradKernel()},
      {kernel_op::kAttention, AttentionKernel()},
      {kernel_op::kFusedAttention, AttentionKernel()},
      {kernel_op::kAttentionGrad, AttentionGradKernel()},
      {kernel_op::kCrossEntropy, CrossEntropyKernel()},
      {kernel_op::kCrossEntropyGrad, CrossEntropyKernel()},
      {kernel_op::kEmbeddingGrad, EmbeddingGradKernel()},
      {kernel_op::kRandomUniform, RandomUniformKernel()},
      {kernel_op::kDropout, DropoutKernel()},
      {kernel_op::kAdamUpdate, UpdateKernel()},
      {kernel_op::kMomentumUpdate, UpdateKernel()},
      {kernel_op::kAdamUpdates, UpdatesKernel()},
      {kernel_op::kMomentumUpdates, UpdatesKernel()},
  };
  const auto found = kKernels.find(op);
  return found == kKernels.end() ? nullptr : &found->second;
}

}  // namespace

bool HasKernel(const Graph& graph, const Node& node) {
  const KernelDef* const def = FindKernel(node.op);
  return def != nullptr && def->supports(graph, node);
}

Result<BuiltKernel> BuildKernel(const KernelRequest& request, const BuildContext& context) {
  if (!HasKernel(request.graph, request.node)) {
    return Unsupported("CUDA has no kernel for {} on {}", request.node.OpLabel(),
                       request.input(0).ToString());
  }
  return FindKernel(request.node.op)->build(request, context);
}

}  // namespace greenroom::cuda
