// Kernels that read at indices. One that is out of range becomes an error of the stream.

#include "device/cuda/device_code/gather_parameters.h"
#include "device/cuda/kernels/grid.h"
#include "device/cuda/kernels/index_tuples.h"
#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {
namespace {

template <class Parameters>
BuiltKernel MakeGather(const KernelRequest& request, Layout data, Layout output, Grid grid,
                       Parameters prepared) {
  prepared.element_size = static_cast<int>(SizeOf(request.output().dtype));
  const Bytes written = request.output().bytes();
  KernelPlan plan{.implementation = "cuda gather",
                  .inputs = {std::move(data), Layout::Dense(request.input(1).dims)},
                  .outputs = {std::move(output)},
                  .nanoseconds = RoughNanoseconds(written + written + request.input(1).bytes())};
  return MakeKernel(std::move(plan), [grid = std::move(grid), prepared](const LaunchArgs& args) {
    Parameters parameters = prepared;
    parameters.data = args.inputs[0];
    parameters.output = args.outputs[0];
    parameters.indices.data = args.in<std::int64_t>(1);
    parameters.indices.fault = FaultFieldsOf(args);
    return grid.Launch(args, parameters);
  });
}

Groups OutputGroups(const KernelRequest& request, std::int64_t row_length) {
  return MakeGroups(ElementCount(request.output().dims), row_length,
                    LanesOf(request.output().dtype));
}

Result<BuiltKernel> BuildGather(const KernelRequest& request, const BuildContext& context) {
  const Dims& dims = request.input(0).dims;
  const Dims& out = request.output().dims;
  const std::int64_t axis = request.node.Int("axis");
  // Only a vector of indices leaves the axes as they are, and so their order in memory.
  const bool same_axes = out.size() == dims.size();
  const Slabs slabs = Slabs::Around(same_axes ? request.layouts[0] : Layout::Dense(dims), {axis});
  const GatherRowsParameters parameters{
      .groups = OutputGroups(request, slabs.inner),
      .per_batch = MakeDivisor(ElementCount(request.input(1).dims)),
      .batches_share_indices = true,
      .indices = TuplesFor({&dims[axis], 1})};
  GR_ASSIGN(Grid grid, Grid::For(context.gpu, "GatherRows", parameters.groups.count));
  return MakeGather(request, slabs.layout,
                    Layout::DenseInOrder(out, same_axes ? slabs.order : AllAxes(out.size())),
                    std::move(grid), parameters);
}

Result<BuiltKernel> BuildGatherNd(const KernelRequest& request, const BuildContext& context) {
  const Dims& dims = request.input(0).dims;
  const Dims& indices = request.input(1).dims;
  const std::int64_t batch_axes = request.node.Int("batch_dims");
  const auto indexed = dims.begin() + batch_axes;
  const auto kept = indexed + indices.back();
  const GatherRowsParameters parameters{
      .groups = OutputGroups(request, ElementCount(Dims(kept, dims.end()))),
      .per_batch = MakeDivisor(ElementCount(Dims(indices.begin() + batch_axes, indices.end() - 1))),
      .indices = TuplesFor({indexed, kept})};
  GR_ASSIGN(Grid grid, Grid::For(context.gpu, "GatherRows", parameters.groups.count));
  return MakeGather(request, Layout::Dense(dims), Layout::Dense(request.output().dims),
                    std::move(grid), parameters);
}

Result<BuiltKernel> BuildGatherElements(const KernelRequest& request, const BuildContext& context) {
  const Layout& data = request.layouts[0];
  const Dims& out = request.output().dims;
  const std::int64_t axis = request.node.Int("axis");
  const Layout walk = WalkWithIndex(data, out, axis);
  const GatherElementsParameters parameters{.count = ElementCount(out),
                                            .shape = RowsOf<kAllAxes>(walk),
                                            .strides = StridesOf<kAllAxes>(walk),
                                            .indices = TuplesFor({&data.dims[axis], 1})};
  GR_ASSIGN(Grid grid, Grid::For(context.gpu, "GatherElements", parameters.count));
  return MakeGather(request, data, Layout::Dense(out), std::move(grid), parameters);
}

}  // namespace

KernelDef GatherKernel() { return {Always, BuildGather}; }
KernelDef GatherElementsKernel() { return {Always, BuildGatherElements}; }
KernelDef GatherNdKernel() { return {Always, BuildGatherNd}; }

}  // namespace greenroom::cuda
