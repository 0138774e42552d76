// Kernels that write at indices, in the order of the indices. Each checks every index before it
// writes anything.

#include <cstring>

#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/indexing/indices.h"
#include "device/cpu/runtime/kernels.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom::cpu {
namespace {

bool Overwrites(const Node& node) { return node.Int("reduction") < 0; }

bool SupportsScatter(const Graph& graph, const Node& node) {
  return Overwrites(node) || IsComputeType(InputType(graph, node));
}

// Builds a kernel that applies the updates in runs of `length` elements to a copy of the data.
// `locate(indices, run)` gives the position at which a run starts.
template <class Locate>
BuiltKernel ApplyRuns(const KernelRequest& request, const Dims& sizes, std::int64_t length,
                      Locate locate) {
  KernelPlan plan = DensePlan(request, "scatter");
  plan.reuses = {{0, 0}};
  const std::int64_t index_count = ElementCount(request.input(1).dims);
  const std::int64_t runs = ElementCount(request.input(2).dims) / length;
  const size_t bytes = request.output().bytes().count();
  plan.nanoseconds =
      static_cast<double>(bytes) / 16 + static_cast<double>(runs * (40 + length)) / 4;
  // `apply(to, from)` takes one run.
  const auto build = [&](auto apply) {
    const auto element = static_cast<std::int64_t>(SizeOf(request.output().dtype));
    return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
      const auto* const indices = args.in<std::int64_t>(1);
      GR_TRY(CheckIndices(indices, index_count, sizes));
      if (args.outputs[0] != args.inputs[0]) std::memcpy(args.outputs[0], args.inputs[0], bytes);
      for (std::int64_t run = 0; run < runs; ++run) {
        apply(args.out<std::byte>() + locate(indices, run) * element,
              args.in<std::byte>(2) + run * length * element);
      }
      return Status();
    });
  };
  if (Overwrites(request.node)) {
    return build([size = length * SizeOf(request.output().dtype)](void* to, const void* from) {
      std::memcpy(to, from, size);
    });
  }
  const Opcode opcode = CombiningOpcode(static_cast<Reduction>(request.node.Int("reduction")));
  return VisitComputeType(request.output().dtype, [&]<class T>(T) {
    return build([length, combine = FindElementFunction<T>(opcode)](void* to, const void* from) {
      T* const total = static_cast<T*>(to);
      combine(total, static_cast<const T*>(from), total, total, length, 0, 0);
    });
  });
}

Result<BuiltKernel> BuildScatterElements(const KernelRequest& request, const Context& /*context*/) {
  const Layout data = Layout::Dense(request.output().dims);
  const std::int64_t axis = request.node.Int("axis");
  Layout others{request.input(1).dims, data.strides};
  others.strides[axis] = 0;
  MergeAxes({&others, 1});
  return ApplyRuns(request, {data.dims[axis]}, 1,
                   [others, size = data.dims[axis], stride = data.strides[axis]](
                       const std::int64_t* indices, std::int64_t run) {
                     return others.PositionOf(run) + FromStart(indices[run], size) * stride;
                   });
}

Result<BuiltKernel> BuildScatterNd(const KernelRequest& request, const Context& /*context*/) {
  const Dims& dims = request.output().dims;
  const std::int64_t depth = request.input(1).dims.back();
  const Dims sizes(dims.begin(), dims.begin() + depth);
  const std::int64_t length = ElementCount(Dims(dims.begin() + depth, dims.end()));
  return ApplyRuns(request, sizes, length, [=](const std::int64_t* indices, std::int64_t run) {
    return FlatIndex(0, indices + run * depth, sizes) * length;
  });
}

template <class T>
BuiltKernel BuildEmbeddingGrad(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "scatter");
  plan.accumulators = {0};
  if (request.layouts[0].strides[1] == 1) plan.inputs[0] = request.layouts[0];
  const std::int64_t stride = plan.inputs[0].strides[0];
  const std::int64_t count = request.input(0).dims[0];
  const std::int64_t width = request.input(0).dims[1];
  const Dims rows = {request.output().dims[0]};
  // Each thread goes through all the indices, and takes those in its rows.
  const WorkSplit split(context, rows[0], static_cast<double>(count * (20 + width)) / 3, plan);
  return MakeKernel(std::move(plan),
                    [=, add = FindElementFunction<T>(Opcode::kAdd),
                     padding = request.node.Int("padding_index")](const LaunchArgs& args) {
                      const auto* const indices = args.in<std::int64_t>(1);
                      GR_TRY(CheckIndices(indices, count, rows));
                      split.Run([&](std::int64_t begin, std::int64_t end) {
                        for (std::int64_t i = 0; i < count; ++i) {
                          const std::int64_t row = FromStart(indices[i], rows[0]);
                          if (row < begin || row >= end || row == padding) continue;
                          T* const total = args.out<T>() + row * width;
                          add(total, args.in<T>(0) + i * stride, total, total, width, 0, 0);
                        }
                      });
                      return Status();
                    });
}

}  // namespace

KernelDef ScatterElementsKernel() { return {SupportsScatter, BuildScatterElements}; }
KernelDef ScatterNdKernel() { return {SupportsScatter, BuildScatterNd}; }

KernelDef EmbeddingGradKernel() {
  return {TakesWideFloat, BuildFloat<BuildEmbeddingGrad<float>, BuildEmbeddingGrad<double>>};
}

}  // namespace greenroom::cpu
