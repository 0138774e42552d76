#include "device/cuda/cuda_stream.h"

#include <nvtx3/nvToolsExt.h>

#include <tuple>
#include <utility>

#include "base/errors.h"
#include "device/cuda/completion_thread.h"
#include "device/cuda/fault_watch.h"
#include "device/cuda/host_copier.h"
#include "device/cuda/host_jobs.h"

namespace greenroom::cuda {
namespace {

class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

// On our threads, the per-thread default stream is not the caller's. The legacy one is ordered with
// both.
CUstream HostStream(void* handle) {
  return handle == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : static_cast<CUstream>(handle);
}

struct StreamDestroyer {
  Context* context;
  void operator()(CUstream stream) const {
    const Context::Scope scope(*context);
    context->api().cuStreamDestroy(stream);
  }
};
using OwnedStream = std::unique_ptr<CUstream_st, StreamDestroyer>;

struct GraphRecording final : Recording {
  GraphRecording(std::shared_ptr<Context> owner, const Stream* origin)
      : context(std::move(owner)), stream(origin) {}
  GraphRecording(const GraphRecording&) = delete;
  GraphRecording& operator=(const GraphRecording&) = delete;
  ~GraphRecording() override {
    const Context::Scope scope(*context);
    if (graph != nullptr) context->api().cuGraphExecDestroy(graph);
  }

  const std::shared_ptr<Context> context;
  const Stream* const stream;  // Whose IndexFault and cuDNN handle the graph has frozen.
  CUgraphExec graph = nullptr;
  bool may_fault = false;
};

class CudaStream final : public LaunchTarget {
 public:
  CudaStream(StreamResources resources, OwnedStream stream)
      : shared_(std::move(resources)),
        context_(*shared_.context),
        api_(context_.api()),
        stream_(std::move(stream)),
        jobs_(context_, stream_.get()),
        copier_(context_, stream_.get(), *shared_.pinned, jobs_),
        faults_(context_, *shared_.pinned, jobs_) {}
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() override { std::ignore = AwaitWork(MarkEnd()); }

  CUstream cuda_stream() const override { return stream_.get(); }
  cudnnHandle_t cudnn() const override { return cudnn_.get(); }
  IndexFault* index_fault() const override {
    may_fault_ = true;
    return faults_.device_address();
  }

  bool synchronous() const override { return false; }

  Status Copy(void* to, const void* from, Bytes size, CopyDirection direction) override {
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    if (size.empty()) return {};
    if (direction == CopyDirection::kDeviceToDevice) {
      return context_.Check(api_.cuMemcpyDtoDAsync(DeviceAddress(to), DeviceAddress(from),
                                                   size.count(), cuda_stream()),
                            "cuMemcpyDtoDAsync");
    }
    GR_TRY(NotCapturing("copy to or from the host"));
    auto* const target = static_cast<std::byte*>(to);
    const auto* const source = static_cast<const std::byte*>(from);
    return direction == CopyDirection::kHostToDevice ? copier_.Upload(target, source, size)
                                                     : copier_.Download(target, source, size);
  }

  Result<std::shared_ptr<Event>> Record() override {
    GR_TRY(NotCapturing("record an event"));
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    return shared_.events->Record(cuda_stream());
  }

  Status Wait(const std::shared_ptr<Event>& event) override {
    if (CUevent ours = EventPool::HandleOf(*event)) return WaitForHostEvent(ours);
    if (event->IsComplete()) return context_.health();
    return InvalidArgument("a CUDA stream cannot wait for another back end's event");
  }

  void WhenComplete(std::function<void(Status)> done) override {
    if (const Status idle = NotCapturing("report completion"); !idle.ok()) return done(idle);
    const std::uint64_t batch = std::exchange(may_fault_, false) ? faults_.CloseBatch() : 0;
    completions_.Post([this, batch, end = MarkEnd(), done = std::move(done)]() mutable {
      Status status = AwaitWork(std::exchange(end, nullptr));
      if (status.ok() && batch != 0) status = faults_.Take(batch);
      done(std::move(status));
    });
  }

  Status Launch(const std::string& name, FunctionRef<Status()> launches) override {
    if (capturing_) return launches();
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    const ProfilerRange range(name.c_str());
    GR_TRY(PrepareForKernels());
    return launches();
  }

  Result<std::unique_ptr<Recording>> Capture(FunctionRef<Status()> launches) override {
    GR_TRY(NotCapturing("begin another capture"));
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    const ProfilerRange range("capture");
    GR_TRY(PrepareForKernels());
    auto recording = std::make_unique<GraphRecording>(shared_.context, this);
    const auto no_synchronization = context_.LockForCapture();
    // In the global mode, any other thread's allocation or event query would break the capture.
    const CUresult begun =
        api_.cuStreamBeginCapture(cuda_stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    if (begun != CUDA_SUCCESS) return context_.Check(begun, "cuStreamBeginCapture");

    const bool queued_may_fault = std::exchange(may_fault_, false);
    capturing_ = true;
    Status status = CatchExceptions(launches);
    capturing_ = false;
    recording->may_fault = std::exchange(may_fault_, queued_may_fault);

    CUgraph graph = nullptr;
    status.Update(
        context_.Check(api_.cuStreamEndCapture(cuda_stream(), &graph), "cuStreamEndCapture"));
    if (status.ok()) {
      CUgraphExec executable = nullptr;
      const CUresult made = api_.cuGraphInstantiateWithFlags(&executable, graph, 0);
      if (made == CUDA_SUCCESS) recording->graph = executable;
      status = context_.Check(made, "cuGraphInstantiate");
    }
    if (graph != nullptr) api_.cuGraphDestroy(graph);
    GR_TRY(status);
    return recording;
  }

  Status Replay(const std::string& name, const Recording& recording) override {
    GR_TRY(NotCapturing("replay"));
    const auto* const ours = dynamic_cast<const GraphRecording*>(&recording);
    if (ours == nullptr || ours->stream != this) {
      return InvalidArgument("a recording replays only on the stream that captured it");
    }
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    const ProfilerRange range(name.c_str());
    if (ours->may_fault) {
      GR_TRY(faults_.Prepare());
      may_fault_ = true;
    }
    return context_.Check(api_.cuGraphLaunch(ours->graph, cuda_stream()), "cuGraphLaunch");
  }

  Status WaitForHostStream(void* stream) override {
    GR_TRY(NotCapturing("wait for a stream"));
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    GR_ASSIGN(const auto event, shared_.events->Record(HostStream(stream)));
    return Wait(event);
  }

  Status HoldHostStream(void* stream) override {
    GR_ASSIGN(const auto event, Record());
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    return context_.Check(
        api_.cuStreamWaitEvent(HostStream(stream), EventPool::HandleOf(*event), 0),
        "cuStreamWaitEvent");
  }

  Status WaitForHostEvent(void* event) override {
    GR_TRY(NotCapturing("wait for an event"));
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    copier_.NoteWait();
    return context_.Check(api_.cuStreamWaitEvent(cuda_stream(), static_cast<CUevent>(event), 0),
                          "cuStreamWaitEvent");
  }

  Status RecordHostEvent(void* event) override {
    GR_TRY(NotCapturing("record an event"));
    const Context::Scope scope(context_);
    GR_TRY(scope.status());
    return context_.Check(api_.cuEventRecord(static_cast<CUevent>(event), cuda_stream()),
                          "cuEventRecord");
  }

 private:
  // An event recorded under capture could not be queried, and a host job would run at each replay.
  Status NotCapturing(std::string_view action) const {
    return capturing_ ? InvalidArgument("a stream cannot {} while it captures", action) : Status();
  }

  Status PrepareForKernels() {
    if (cudnn_ == nullptr) {
      GR_ASSIGN(cudnn_, shared_.gpu->BorrowCudnn(cuda_stream()));
    }
    return faults_.Prepare();
  }

  // Null if no event can be recorded.
  std::shared_ptr<Event> MarkEnd() {
    Result<std::shared_ptr<Event>> event = CatchExceptions([&] { return Record(); });
    return event.ok() ? *std::move(event) : nullptr;
  }

  // Either way, no work up to `end` touches host memory once this returns. Any thread may call it.
  Status AwaitWork(const std::shared_ptr<Event>& end) {
    const Context::Scope scope(context_);
    Status status = end != nullptr ? end->Wait()
                                   : context_.CheckWait(api_.cuStreamSynchronize(stream_.get()),
                                                        "cuStreamSynchronize");
    if (!status.ok()) jobs_.Abandon();
    return status;
  }

  const StreamResources shared_;
  Context& context_;
  const Api& api_;
  const OwnedStream stream_;
  OpenGpu::Cudnn cudnn_;
  HostJobs jobs_;
  HostCopier copier_;
  FaultWatch faults_;
  bool capturing_ = false;
  mutable bool may_fault_ = false;  // Whether a kernel was given the fault since the last notice.
  CompletionThread completions_;    // Last, because its tasks use the other members.
};

}  // namespace

Result<std::unique_ptr<Stream>> MakeStream(const StreamResources& resources) {
  Context& context = *resources.context;
  const Context::Scope scope(context);
  GR_TRY(scope.status());
  CUstream handle = nullptr;
  const CUresult created = context.api().cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING);
  if (created != CUDA_SUCCESS) return context.Check(created, "cuStreamCreate");
  OwnedStream stream(handle, {&context});
  return CatchExceptions([&]() -> Result<std::unique_ptr<Stream>> {
    return std::make_unique<CudaStream>(resources, std::move(stream));
  });
}

}  // namespace greenroom::cuda
