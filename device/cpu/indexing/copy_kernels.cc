// Kernels that move elements between layouts.

#include "device/concat_parts.h"
#include "device/cpu/runtime/kernels.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom::cpu {
namespace {

// Copies input i to `targets[i]`, a part of the output.
BuiltKernel CopyInto(const KernelRequest& request, const Context& context, Layout output,
                     const std::vector<Layout>& targets) {
  KernelPlan plan{"strided copy", request.layouts, {std::move(output)}};
  std::vector<std::pair<StridedCopy, WorkSplit>> copies;
  for (size_t i = 0; i < targets.size(); ++i) {
    const StridedCopy copy(request.layouts[i], targets[i], SizeOf(request.output().dtype));
    const double nanoseconds = 30 + 0.4 * static_cast<double>(ElementCount(targets[i].dims));
    copies.emplace_back(copy, WorkSplit(context, copy.pieces(), nanoseconds, plan));
  }
  // State that grows has its past at the start of the output already.
  const bool may_be_there = request.layouts[0].SameStrides(targets[0]);
  return MakeKernel(std::move(plan), [=, copies = std::move(copies)](const LaunchArgs& args) {
    for (size_t i = may_be_there && args.inputs[0] == args.outputs[0] ? 1 : 0; i < copies.size();
         ++i) {
      copies[i].second.Run([&](std::int64_t begin, std::int64_t end) {
        copies[i].first.Run(args.inputs[i], args.outputs[0], begin, end);
      });
    }
    return Status();
  });
}

Result<BuiltKernel> BuildCopy(const KernelRequest& request, const Context& context) {
  const Layout output = Layout::DenseInOrder(request.output().dims, request.node.Ints("order"));
  return CopyInto(request, context, output, {output});
}

Result<BuiltKernel> BuildConcat(const KernelRequest& request, const Context& context) {
  // The largest part that is really stored decides the layout.
  const auto leader = std::ranges::max_element(request.layouts, {}, [](const Layout& layout) {
    return layout.IsDenseInSomeOrder() ? ElementCount(layout.dims) : 0;
  });
  const Layout output =
      Layout::DenseInOrder(request.output().dims, OutputOrderOr(request, leader->MemoryOrder()));
  return CopyInto(request, context, output, ConcatParts(request, output));
}

}  // namespace

KernelDef CopyKernel() { return {Always, BuildCopy}; }
KernelDef ConcatKernel() { return {Always, BuildConcat}; }

}  // namespace greenroom::cpu
