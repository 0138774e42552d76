// Kernels that write at indices: ScatterElements, ScatterND and EmbeddingGrad. One that is out of
// range becomes an error of the stream.

#include <bit>
#include <utility>

#include "device/cuda/device_code/scatter_parameters.h"
#include "device/cuda/kernels/index_tuples.h"
#include "device/cuda/kernels/line_sort.h"
#include "device/cuda/kernels/make_geometry.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cuda {
namespace {

struct ScatterLaunch {
  Grid keys_grid;
  LineSort sort;
  Grid scatter_grid;
  ScatterKeyParameters keys;
  ScatterParameters scatter;
  bool has_data;  // The inputs are (data, indices, updates), or else (updates, indices).

  Status operator()(const LaunchArgs& args) const {
    ScatterKeyParameters first = keys;
    first.entries = static_cast<SortEntry*>(args.workspace);
    first.indices.data = args.in<std::int64_t>(1);
    first.indices.fault = FaultFieldsOf(args);
    GR_TRY(keys_grid.Launch(args, first));
    ScatterParameters last = scatter;
    GR_ASSIGN(last.entries, sort.Launch(args));
    last.data = has_data ? args.inputs[0] : nullptr;
    last.updates = args.inputs[has_data ? 2 : 0];
    last.output = args.outputs[0];
    return scatter_grid.Launch(args, last);
  }
};

// `keys` says where the updates go, each of which has `row_length` elements.
Result<BuiltKernel> BuildScatter(const KernelRequest& request, Gpu& gpu, ScatterKeyParameters keys,
                                 std::int64_t row_length, Opcode opcode) {
  const TensorType& output = request.output();
  const DType compute = ComputeTypeFor(output.dtype);
  const bool has_data = request.has(2);
  keys.count = ElementCount(request.input(1).dims) / keys.indices.depth;
  keys.rows = ElementCount(output.dims) / row_length;
  const ScatterParameters scatter{
      .count = keys.count,
      .groups = MakeGroups(ElementCount(output.dims), row_length, LanesOf(compute)),
      .dtype = output.dtype,
      .opcode = opcode};

  KernelPlan plan = DensePlan(request, "cuda sorted scatter");
  GR_ASSIGN(LineSort sort,
            LineSort::Prepare(gpu, 1, keys.count, std::bit_width(static_cast<size_t>(keys.rows))));
  sort.Plan(plan);
  if (has_data) plan.reuses = {{0, 0}};
  GR_ASSIGN(Grid keys_grid, Grid::For(gpu, "ScatterKeys", keys.count));
  GR_ASSIGN(Grid scatter_grid,
            Grid::For(gpu, TypedKernel("Scatter", compute), scatter.groups.count));
  return MakeKernel(std::move(plan),
                    ScatterLaunch{std::move(keys_grid), std::move(sort), std::move(scatter_grid),
                                  keys, scatter, has_data});
}

Opcode OpcodeOf(const Node& node) {
  const std::int64_t reduction = node.Int("reduction");
  return reduction < 0 ? Opcode::kIdentity : CombiningOpcode(static_cast<Reduction>(reduction));
}

// For tuples that name whole rows of the output, which has axes of `sizes` before them.
ScatterKeyParameters RowKeys(std::span<const std::int64_t> sizes, std::int64_t skipped_row) {
  return {.indices = TuplesFor(sizes), .strides = {.column = 1}, .skipped_row = skipped_row};
}

Result<BuiltKernel> BuildScatterElements(const KernelRequest& request,
                                         const BuildContext& context) {
  const Dims& dims = request.output().dims;
  const std::int64_t axis = request.node.Int("axis");
  const Layout walk = WalkWithIndex(Layout::Dense(dims), request.input(1).dims, axis);
  return BuildScatter(request, context.gpu,
                      {.indices = TuplesFor({&dims[axis], 1}),
                       .shape = RowsOf<kAllAxes>(walk),
                       .strides = StridesOf<kAllAxes>(walk),
                       .skipped_row = -1},
                      1, OpcodeOf(request.node));
}

Result<BuiltKernel> BuildScatterNd(const KernelRequest& request, const BuildContext& context) {
  const Dims& dims = request.output().dims;
  const auto kept = dims.begin() + request.input(1).dims.back();
  return BuildScatter(request, context.gpu, RowKeys({dims.begin(), kept}, -1),
                      ElementCount(Dims(kept, dims.end())), OpcodeOf(request.node));
}

Result<BuiltKernel> BuildEmbeddingGrad(const KernelRequest& request, const BuildContext& context) {
  const Dims& dims = request.output().dims;
  return BuildScatter(request, context.gpu,
                      RowKeys({dims.data(), 1}, request.node.Int("padding_index")), dims[1],
                      Opcode::kAdd);
}

}  // namespace

KernelDef ScatterElementsKernel() { return {Always, BuildScatterElements}; }
KernelDef ScatterNdKernel() { return {Always, BuildScatterNd}; }
KernelDef EmbeddingGradKernel() { return {Always, BuildEmbeddingGrad}; }

}  // namespace greenroom::cuda
