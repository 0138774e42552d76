#include "device/cuda/kernels/line_sort.h"
#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {
namespace {

bool SupportsTopK(const Graph& graph, const Node& node) {
  return TakesFloats(graph, node) || IsInteger(graph.type(node.inputs[0]).dtype);
}

Result<BuiltKernel> BuildTopK(const KernelRequest& request, const BuildContext& context) {
  const std::int64_t axis = request.node.Int("axis");
  const Dims& dims = request.output().dims;
  const DType compute = ComputeTypeFor(request.input(0).dtype);
  const Slabs slabs = Slabs::Around(request.layouts[0], {axis});
  KernelPlan plan = DensePlan(request, "cuda sort");
  plan.inputs[0] = slabs.layout;
  plan.outputs.assign(2, Layout::DenseInOrder(dims, slabs.order));
  const TopKParameters prepared{.dtype = request.input(0).dtype,
                                .largest = request.node.Int("largest") != 0,
                                .lines = slabs.outer * slabs.inner,
                                .length = MakeDivisor(slabs.length),
                                .kept = MakeDivisor(dims[axis]),
                                .inner = MakeDivisor(slabs.inner)};
  Gpu& gpu = context.gpu;
  GR_ASSIGN(const Grid keys,
            Grid::For(gpu, TypedKernel("TopKKeys", compute), prepared.lines * slabs.length));
  GR_ASSIGN(const LineSort sort, LineSort::Prepare(gpu, prepared.lines, slabs.length,
                                                   8 * static_cast<int>(SizeOf(compute))));
  GR_ASSIGN(const Grid fetch, Grid::For(gpu, "TopKFetch", ElementCount(dims)));
  sort.Plan(plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) -> Status {
    TopKParameters p = prepared;
    p.input = args.inputs[0];
    p.values = args.outputs[0];
    p.indices = args.out<std::int64_t>(1);
    p.entries = static_cast<SortEntry*>(args.workspace);
    GR_TRY(keys.Launch(args, p));
    GR_ASSIGN(p.entries, sort.Launch(args));
    return fetch.Launch(args, p);
  });
}

}  // namespace

KernelDef TopKKernel() { return {SupportsTopK, BuildTopK}; }

}  // namespace greenroom::cuda
