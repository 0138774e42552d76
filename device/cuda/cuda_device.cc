#include "device/cuda/cuda_device.h"

#include "base/errors.h"
#include "device/cuda/cuda_backend.h"
#include "device/cuda/cuda_stream.h"
#include "device/cuda/device_memory.h"
#include "device/cuda/kernels/kernel_table.h"
#include "memory/pool/caching_pool.h"

namespace greenroom::cuda {
namespace {

constexpr int kComputeStreams = 4;

class CudaDevice final : public Device {
 public:
  CudaDevice(StreamResources resources, std::shared_ptr<Allocator> pool, std::string description,
             const DiskCache& compiled)
      : shared_(std::move(resources)),
        context_(*shared_.context),
        pool_(std::move(pool)),
        description_(std::move(description)),
        cudnn_plans_(*shared_.gpu, compiled, context_.properties().model) {}

  DeviceInfo info() const override {
    return {.description = description_,
            .host_accessible = false,
            .alignment = kAlignment,
            .compute_streams = kComputeStreams,
            .groups_attention_heads = true};
  }
  std::shared_ptr<Allocator> allocator() const override { return pool_; }
  std::shared_ptr<Allocator> pinned_allocator() const override { return shared_.pinned->blocks(); }

  void AwaitHostsWork() override { context_.Synchronize(); }

  Result<Bytes> AvailableMemory() const override {
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    size_t free = 0;
    size_t total = 0;
    GR_TRY(context_.Check(context_.api().cuMemGetInfo(&free, &total), "cuMemGetInfo"));
    return Bytes(free);
  }

  Result<std::unique_ptr<Stream>> CreateStream() override { return MakeStream(shared_); }

  bool Supports(const Graph& graph, const Node& node) const override {
    return HasKernel(graph, node);
  }

  Result<BuiltKernel> BuildKernel(const KernelRequest& request) override {
    return CatchExceptions([&]() -> Result<BuiltKernel> {
      const Context::Scope scope(context_);
      GR_TRY(scope.status());
      GR_ASSIGN(const OpenGpu::Cudnn cudnn, shared_.gpu->BorrowCudnn(nullptr));
      return cuda::BuildKernel(request, {*shared_.gpu, cudnn_plans_, cudnn.get()});
    });
  }

 private:
  const StreamResources shared_;
  Context& context_;
  const std::shared_ptr<Allocator> pool_;
  const std::string description_;
  CudnnPlans cudnn_plans_;
};

Result<std::unique_ptr<Device>> Open(const Api& api, const Options& options, int id,
                                     const DeviceEnvironment& environment) {
  GR_ASSIGN(const std::shared_ptr<Context> context, Context::Open(api, id));
  const Context::Scope scope(*context);
  GR_TRY(scope.status());
  size_t free = 0;
  size_t total = 0;
  GR_TRY(context->Check(api.cuMemGetInfo(&free, &total), "cuMemGetInfo"));

  const Context::Properties& properties = context->properties();
  std::unique_ptr<SegmentSource> source =
      environment.memory_source ? environment.memory_source({kCudaBackend, id}) : nullptr;
  std::string_view kind = "the host's";
  if (source == nullptr) {
    const bool mapped = options.virtual_memory && properties.virtual_memory;
    GR_ASSIGN(source, mapped ? MakeMappedMemory(context, Bytes(total)) : MakePlainMemory(context));
    kind = mapped ? "mapped" : "plain";
  } else if (source->alignment().empty() || source->alignment().count() % kAlignment.count() != 0) {
    return InvalidArgument("the host's memory for a GPU must be aligned to {} bytes, not {}",
                           kAlignment.count(), source->alignment().count());
  }
  GR_ASSIGN(std::shared_ptr<OpenGpu> gpu,
            OpenGpu::Create(context, {environment.allow_tf32, environment.allow_tf32_convolutions},
                            options.compiled));
  return std::make_unique<CudaDevice>(
      StreamResources{context, std::move(gpu), std::make_shared<EventPool>(context),
                      std::make_shared<PinnedPool>(context, options.pinned_limit)},
      std::make_shared<CachingPool>(std::move(source), environment.memory_budget),
      Format("{}, sm_{}{}, {} multiprocessors, {} of {} memory", properties.model, properties.major,
             properties.minor, properties.multiprocessors, Bytes(total).ToString(), kind),
      options.compiled);
}

}  // namespace

Backend MakeBackend(const Api& api, const Options& options) {
  return {[api] {
            const Result<int> count = StartDriver(api);
            return count.ok() ? *count : 0;
          },
          [api, options](int id, const DeviceEnvironment& environment) {
            return Open(api, options, id, environment);
          }};
}

}  // namespace greenroom::cuda
