#include "device/cpu/cpu_backend.h"

#include <unordered_map>

#include "base/cgroup.h"
#include "base/errors.h"
#include "base/library_call.h"
#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/elementwise/storage_type_kernels.h"
#include "device/cpu/gemm/packed_gemm.h"
#include "device/cpu/indexing/image_kernels.h"
#include "device/cpu/nn/fused_attention.h"
#include "device/cpu/quantized/quantized_kernels.h"
#include "device/cpu/runtime/cpu_stream.h"
#include "device/cpu/runtime/host_memory.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/signal/signal_kernels.h"
#include "device/cpu/simd/vector_math.h"
#include "device/cpu/tabular/tabular_kernels.h"
#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/image_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/quantized_ops.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/kernel_ops/storage_types.h"
#include "graph/kernel_ops/tabular_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "memory/pool/caching_pool.h"

namespace greenroom {
namespace cpu {
namespace {

std::unique_ptr<SegmentSource> MemorySource(const DeviceEnvironment& environment) {
  std::unique_ptr<SegmentSource> hosts =
      environment.memory_source ? environment.memory_source({kCpuBackend}) : nullptr;
  return hosts != nullptr ? std::move(hosts) : MakeHostMemory();
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceEnvironment& environment)
      : workers_(environment.workers),
        context_{*workers_, std::make_shared<Onednn>(*workers_)},
        pool_(std::make_shared<CachingPool>(MemorySource(environment), environment.memory_budget)) {
  }

  DeviceInfo info() const override {
    return {.description = Format("{} threads, {}, {}", workers_->threads(), VectorTargetName(),
                                  Onednn::Version()),
            .has_quantized_kernels = true};
  }
  std::shared_ptr<Allocator> allocator() const override { return pool_; }
  Result<Bytes> AvailableMemory() const override { return AvailableHostMemory(); }

  Result<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<CpuStream>(context_.onednn);
  }

  bool Supports(const Graph& graph, const Node& node) const override {
    const auto def = kernels_.find(node.op);
    return def != kernels_.end() && def->second.supports(graph, node);
  }

  Result<BuiltKernel> BuildKernel(const KernelRequest& request) override {
    const LibraryCall call;  // It may be oneDNN's.
    GR_TRY(call.Check());
    Result<BuiltKernel> built =
        CatchExceptions([&] { return kernels_.at(request.node.op).build(request, context_); });
    if (built.status().code() != StatusCode::kFailed) return built;
    return Unsupported("oneDNN has no kernel from {} to {} ({})", request.input(0).ToString(),
                       request.output().ToString(), built.status().message());
  }

 private:
  const std::shared_ptr<WorkerPool> workers_;
  const Context context_;
  const std::shared_ptr<Allocator> pool_;
  const std::unordered_map<std::string_view, KernelDef> kernels_ = {
      {kernel_op::kCopy, CopyKernel()},
      {kernel_op::kBitCast, CopyKernel()},
      {kernel_op::kDecode, DecodeKernel()},
      {kernel_op::kEncode, EncodeKernel()},
      {kernel_op::kConcat, ConcatKernel()},
      {kernel_op::kElementwise, ElementwiseKernel()},
      {kernel_op::kConv, ConvolutionKernel()},
      {kernel_op::kConvTranspose, ConvolutionKernel()},
      {kernel_op::kSeparableConv, SeparableConvolutionKernel()},
      {kernel_op::kMatMul, MatMulKernel()},
      {kernel_op::kMatMuls, MatMulsKernel()},
      {kernel_op::kIntegerMatMul, IntegerGemmKernel()},
      {kernel_op::kIntegerConv, IntegerGemmKernel()},
      {kernel_op::kIntegerAdd, IntegerAddKernel()},
      {kernel_op::kDynamicQuantize, DynamicQuantizeKernel()},
      {kernel_op::kBlockMatMul, BlockMatMulKernel()},
      {kernel_op::kBlockMatMulGrad, BlockMatMulKernel()},
      {kernel_op::kMaxPool, PoolKernel()},
      {kernel_op::kAveragePool, PoolKernel()},
      {kernel_op::kSizes, SizesKernel()},
      {kernel_op::kResizeFilter, ResizeFilterKernel()},
      {kernel_op::kGridSample, GridSampleKernel()},
      {kernel_op::kRoiAlign, RoiAlignKernel()},
      {kernel_op::kMaxRoiPool, MaxRoiPoolKernel()},
      {kernel_op::kGridSampleInputGrad, GridSampleInputGradKernel()},
      {kernel_op::kGridSampleGridGrad, GridSampleGridGradKernel()},
      {kernel_op::kRoiAlignGrad, RoiAlignGradKernel()},
      {kernel_op::kMaxRoiPoolGrad, MaxRoiPoolGradKernel()},
      {kernel_op::kCountTrue, CountTrueKernel()},
      {kernel_op::kNonZero, NonZeroKernel()},
      {kernel_op::kNumberRows, NumberRowsKernel()},
      {kernel_op::kNonMaxSuppression, NonMaxSuppressionKernel()},
      {kernel_op::kLayerNorm, LayerNormKernel()},
      {kernel_op::kSoftmax, SoftmaxKernel()},
      {kernel_op::kReduce, ReduceKernel()},
      {kernel_op::kArgReduce, ArgReduceKernel()},
      {kernel_op::kCumSum, CumSumKernel()},
      {kernel_op::kCumProd, CumSumKernel()},
      {kernel_op::kRecurrence, RecurrenceKernel()},
      {kernel_op::kRecurrenceGrad, RecurrenceGradKernel()},
      {kernel_op::kFourier, FourierKernel()},
      {kernel_op::kDeterminant, DeterminantKernel()},
      {kernel_op::kCofactors, CofactorsKernel()},
      {kernel_op::kCountNgrams, CountNgramsKernel()},
      {kernel_op::kLookup, LookupKernel()},
      {kernel_op::kStringEqual, StringEqualKernel()},
      {kernel_op::kParseNumber, ParseNumberKernel()},
      {kernel_op::kTreeEnsemble, TreeEnsembleKernel()},
      {kernel_op::kCoupleProbabilities, CoupleProbabilitiesKernel()},
      {kernel_op::kGather, GatherKernel()},
      {kernel_op::kGatherColumns, GatherColumnsKernel()},
      {kernel_op::kGatherElements, GatherElementsKernel()},
      {kernel_op::kGatherNd, GatherNdKernel()},
      {kernel_op::kScatterElements, ScatterElementsKernel()},
      {kernel_op::kScatterNd, ScatterNdKernel()},
      {kernel_op::kTopK, TopKKernel()},
      {kernel_op::kConvInputGrad, ConvolutionKernel()},
      {kernel_op::kConvWeightGrad, ConvWeightGradKernel()},
      {kernel_op::kMaxPoolGrad, PoolKernel()},
      {kernel_op::kAveragePoolGrad, PoolKernel()},
      {kernel_op::kMaxPoolIndices, PoolKernel()},
      {kernel_op::kBatchNormTraining, BatchNormKernel()},
      {kernel_op::kBatchNormGrad, BatchNormKernel()},
      {kernel_op::kLayerNormTraining, LayerNormKernel()},
      {kernel_op::kLayerNormGrad, LayerNormGradKernel()},
      {kernel_op::kAttention, AttentionKernel()},
      {kernel_op::kFusedAttention, FusedAttentionKernel()},
      {kernel_op::kAttentionGrad, AttentionGradKernel()},
      {kernel_op::kCrossEntropy, CrossEntropyKernel()},
      {kernel_op::kCrossEntropyGrad, CrossEntropyKernel()},
      {kernel_op::kEmbeddingGrad, EmbeddingGradKernel()},
      {kernel_op::kRandomUniform, RandomUniformKernel()},
      {kernel_op::kDropout, DropoutKernel()},
      {kernel_op::kAdamUpdate, UpdateKernel()},
      {kernel_op::kMomentumUpdate, UpdateKernel()},
  };
};

}  // namespace
}  // namespace cpu

Backend CpuBackend() {
  return {[] { return 1; },
          [](int id, const DeviceEnvironment& environment) -> Result<std::unique_ptr<Device>> {
            if (id != 0) return Unavailable("there is no cpu:{}; the host is cpu:0", id);
            const LibraryCall call;
            GR_TRY(call.Check());
            return std::make_unique<cpu::CpuDevice>(environment);
          }};
}

}  // namespace greenroom
