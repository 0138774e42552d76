// Looks an embedding up in the panels of the matmul to which its table is tied.

#include "device/cpu/gemm/pack_panels.h"
#include "device/cpu/gemm/packed_gemm.h"
#include "device/cpu/indexing/indices.h"

namespace greenroom::cpu {
namespace {

class GatherColumns final : public Kernel {
 public:
  GatherColumns(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : workers_(context.workers),
        format_(request.input(1).dims[0],
                PanelFormat::KindFor(request.input(1).dims[0], request.input(1).dims[1])),
        columns_(request.input(1).dims[1]),
        count_(ElementCount(request.input(0).dims)),
        // Each element is in a cache line of its own.
        split_(context, count_, 4 * static_cast<double>(count_ * format_.depth()), plan) {
    plan.packings = {PanelPacking(request, 1, {}, format_)};
  }

  Status Launch(const LaunchArgs& args) const override {
    const auto* const indices = args.in<std::int64_t>(0);
    GR_TRY(CheckIndices(indices, count_, {columns_}));
    split_.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        format_.ReadColumn(args.in<float>(1), columns_, FromStart(indices[i], columns_),
                           args.out<float>() + i * format_.depth());
      }
    });
    return {};
  }

  Status Pack(size_t /*input*/, const Tensor& constant, void* to) const override {
    PackPanels(constant, {}, format_, workers_, static_cast<float*>(to));
    return {};
  }

 private:
  WorkerPool& workers_;
  const PanelFormat format_;
  const std::int64_t columns_;
  const std::int64_t count_;
  const WorkSplit split_;
};

Result<BuiltKernel> BuildGatherColumns(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "gather packed");
  auto kernel = std::make_unique<GatherColumns>(request, context, plan);
  return BuiltKernel{std::move(kernel), std::move(plan)};
}

}  // namespace

KernelDef GatherColumnsKernel() { return {SuitsPackedMatMul, BuildGatherColumns}; }

}  // namespace greenroom::cpu
