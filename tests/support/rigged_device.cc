#include "tests/support/rigged_device.h"

#include <cstring>
#include <utility>

#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "device/registry.h"
#include "device/thread_stream.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

// As on a GPU, and unlike on the ThreadStream that runs it, work goes on after an error and events
// do not pass it on. So it is the engine that must keep a failure from doing harm.
class RiggedStream final : public Stream {
 public:
  explicit RiggedStream(std::unique_ptr<Stream> inner) : inner_(std::move(inner)) {}

  void Queue(std::function<Status(Stream&)> work) {
    thread_.Post([this, work = std::move(work)] {
      error_.Update(CatchExceptions([&] { return work(*inner_); }));
      return Status();
    });
  }

  bool synchronous() const override { return false; }
  Status Copy(void* to, const void* from, Bytes size, CopyDirection direction) override {
    Queue([=](Stream& inner) { return inner.Copy(to, from, size, direction); });
    return {};
  }
  Result<std::shared_ptr<Event>> Record() override { return thread_.Record(); }
  Status Wait(const std::shared_ptr<Event>& event) override {
    Queue([event](Stream&) { return event->Wait(); });
    return {};
  }
  void WhenComplete(std::function<void(Status)> done) override {
    Queue([this, done](Stream&) {
      done(std::exchange(error_, {}));
      return Status();
    });
  }

 private:
  const std::unique_ptr<Stream> inner_;
  Status error_;
  ThreadStream thread_;  // Last, so that its work ends before the other members go.
};

class RiggedKernel final : public Kernel {
 public:
  RiggedKernel(const Rig& rig, std::string node, std::unique_ptr<Kernel> inner)
      : rig_(rig), node_(std::move(node)), inner_(std::move(inner)) {}

  Status Launch(const LaunchArgs& args) const override {
    if (args.stream.synchronous()) return Run(args);
    static_cast<RiggedStream&>(args.stream)
        .Queue([this, inputs = std::vector(args.inputs.begin(), args.inputs.end()),
                outputs = std::vector(args.outputs.begin(), args.outputs.end()),
                workspace = args.workspace](Stream& inner) {
          return Run({inner, inputs, outputs, workspace});
        });
    return {};
  }
  Status Pack(size_t input, const Tensor& constant, void* to) const override {
    return inner_->Pack(input, constant, to);
  }

 private:
  Status Run(const LaunchArgs& args) const {
    if (rig_.before_kernel) GR_TRY(rig_.before_kernel(node_));
    if (rig_.inspect_launch) rig_.inspect_launch(node_, args);
    return inner_->Launch(args);
  }

  const Rig& rig_;
  const std::string node_;
  const std::unique_ptr<Kernel> inner_;
};

class RiggedAllocator final : public Allocator {
 public:
  RiggedAllocator(const Rig& rig, std::shared_ptr<Allocator> inner)
      : rig_(rig), inner_(std::move(inner)) {}

  Status Allocate(std::span<const Bytes> sizes, Lifetime lifetime,
                  std::span<Block> blocks) override {
    if (rig_.before_allocation) GR_TRY(rig_.before_allocation());
    return inner_->Allocate(sizes, lifetime, blocks);
  }
  Status AllocateContiguous(std::span<const Bytes> sizes, Lifetime lifetime,
                            std::span<Block> blocks) override {
    if (rig_.before_allocation) GR_TRY(rig_.before_allocation());
    return inner_->AllocateContiguous(sizes, lifetime, blocks);
  }
  Status Free(const Block& block) override {
    std::memset(block.data, 0xff, block.size.count());
    return inner_->Free(block);
  }
  Bytes Trim() override { return inner_->Trim(); }
  Bytes Footprint(Bytes size) const override { return inner_->Footprint(size); }
  MemoryStats stats() const override { return inner_->stats(); }

 private:
  const Rig& rig_;
  const std::shared_ptr<Allocator> inner_;
};

class RiggedDevice final : public Device {
 public:
  RiggedDevice(const Rig& rig, std::unique_ptr<Device> inner)
      : rig_(rig),
        inner_(std::move(inner)),
        allocator_(std::make_shared<RiggedAllocator>(rig, inner_->allocator())) {}

  DeviceInfo info() const override {
    return {.description = "rigged",
            .host_accessible = !rig_.accelerator,
            .compute_streams = rig_.accelerator ? 3 : 0};
  }
  std::shared_ptr<Allocator> allocator() const override { return allocator_; }
  Result<Bytes> AvailableMemory() const override { return inner_->AvailableMemory(); }
  Result<std::unique_ptr<Stream>> CreateStream() override {
    GR_ASSIGN(std::unique_ptr<Stream> stream, inner_->CreateStream());
    if (rig_.accelerator) stream = std::make_unique<RiggedStream>(std::move(stream));
    return stream;
  }
  bool Supports(const Graph& graph, const Node& node) const override {
    return !rig_.missing_ops.contains(node.op) && inner_->Supports(graph, node);
  }
  Result<BuiltKernel> BuildKernel(const KernelRequest& request) override {
    GR_ASSIGN(BuiltKernel built, inner_->BuildKernel(request));
    built.kernel = std::make_unique<RiggedKernel>(rig_, request.node.name, std::move(built.kernel));
    built.plan.nanoseconds *= rig_.cost_factor;
    if (rig_.adjust_plan) rig_.adjust_plan(request.node, built.plan);
    return built;
  }

 private:
  const Rig& rig_;
  const std::unique_ptr<Device> inner_;
  const std::shared_ptr<Allocator> allocator_;
};

}  // namespace

Backend RiggedBackend(Rig& rig) {
  return {
      [] { return 2; },
      [&rig](int /*id*/, const DeviceEnvironment& environment) -> Result<std::unique_ptr<Device>> {
        GR_ASSIGN(std::unique_ptr<Device> cpu, CpuBackend().create(0, environment));
        return std::make_unique<RiggedDevice>(rig, std::move(cpu));
      }};
}

Engine RiggedEngine(Rig& rig, const EngineOptions& options) {
  Engine engine = Ok(Engine::Create(options));
  Ok(engine.registry().RegisterBackend(rig.accelerator ? "rigged" : "cpu", RiggedBackend(rig)));
  return engine;
}

MemoryStats StatsOf(const Engine& engine, const std::string& device) {
  return Ok(engine.registry().Open(Ok(DeviceName::Parse(device))))->allocator()->stats();
}

void Gate::Pass() {
  std::unique_lock lock(mutex_);
  ++arrivals_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return open_; });
}

void Gate::AwaitArrivals(int count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return arrivals_ >= count; });
}

void Gate::Open() {
  const std::scoped_lock lock(mutex_);
  open_ = true;
  changed_.notify_all();
}

}  // namespace greenroom::test
