#include "device/custom_kernel.h"

#include "graph/ir/custom_op.h"

namespace greenroom {
namespace {

class HostsKernel final : public Kernel {
 public:
  HostsKernel(std::shared_ptr<const BoundCustomKernel> bound, WorkerPool& workers)
      : bound_(std::move(bound)), workers_(workers) {}

  Status Launch(const LaunchArgs& args) const override {
    return bound_->kernel.launch(
        {args.inputs, args.outputs, args.workspace, args.stream.handle(), &workers_});
  }
  bool replayable() const override { return false; }

 private:
  std::shared_ptr<const BoundCustomKernel> bound_;
  WorkerPool& workers_;
};

}  // namespace

BuiltKernel BuildCustomKernel(const KernelRequest& request, WorkerPool& workers) {
  const CustomKernel& custom = request.node.custom->kernel;
  // Its cost is unknown. As one that takes all threads it never asks for a stream of its own.
  KernelPlan plan{.implementation = "custom",
                  .workspace = custom.workspace,
                  .nanoseconds = 20'000,
                  .uses_all_threads = true};
  for (const Layout& input : request.layouts) plan.inputs.push_back(Layout::Dense(input.dims));
  for (const TensorType& output : custom.outputs)
    plan.outputs.push_back(Layout::Dense(output.dims));
  return {std::make_unique<HostsKernel>(request.node.custom, workers), std::move(plan)};
}

}  // namespace greenroom
