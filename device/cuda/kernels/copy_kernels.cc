// Kernels that move elements between layouts.

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <vector>

#include "device/concat_parts.h"
#include "device/cuda/device_code/copy_parameters.h"
#include "device/cuda/kernels/grid.h"
#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {
namespace {

// With a shorter edge, most of a tile's threads would be idle.
constexpr std::int64_t kShortestTransposedEdge = 8;

using CopyLaunch = std::function<Status(const LaunchArgs& args, const void* from, void* to)>;

template <class Parameters>
CopyLaunch Bound(Grid grid, const Parameters& prepared) {
  return [grid = std::move(grid), prepared](const LaunchArgs& args, const void* from, void* to) {
    Parameters parameters = prepared;
    parameters.from = from;
    parameters.to = to;
    return grid.Launch(args, parameters);
  };
}

Result<CopyLaunch> PrepareStrided(Gpu& gpu, const Layout& from, const Layout& to, DType dtype) {
  const CopyParameters parameters{
      .element_size = static_cast<int>(SizeOf(dtype)),
      .groups = MakeGroups(ElementCount(to.dims), to.dims.back(), LanesOf(dtype)),
      .rows = RowsOf<kAllAxes>(to),
      .from_strides = StridesOf<kAllAxes>(from),
      .to_strides = StridesOf<kAllAxes>(to)};
  GR_ASSIGN(Grid grid, Grid::For(gpu, "CopyStrided", parameters.groups.count));
  return Bound(std::move(grid), parameters);
}

// `from` is contiguous along `row_axis`, and `to` along the last axis.
Result<CopyLaunch> PrepareTransposed(Gpu& gpu, Layout from, Layout to, std::ptrdiff_t row_axis,
                                     DType dtype) {
  const std::int64_t rows = to.dims[row_axis];
  const std::int64_t columns = to.dims.back();
  const std::int64_t to_row_stride = to.strides[row_axis];
  for (Dims* const axes : {&from.dims, &from.strides, &to.dims, &to.strides}) {
    axes->erase(axes->begin() + row_axis);
  }
  const std::int64_t across = DivideRoundingUp(columns, kTileEdge);
  const std::int64_t down = DivideRoundingUp(rows, kTileEdge);
  const TransposeParameters parameters{.element_size = static_cast<int>(SizeOf(dtype)),
                                       .tiles = ElementCount(to.dims) / columns * down * across,
                                       .tiles_across = MakeDivisor(across),
                                       .tiles_down = MakeDivisor(down),
                                       .rows = rows,
                                       .columns = columns,
                                       .to_row_stride = to_row_stride,
                                       .matrices = RowsOf<kAllAxes>(to),
                                       .from_strides = StridesOf<kAllAxes>(from),
                                       .to_strides = StridesOf<kAllAxes>(to)};
  GR_ASSIGN(Grid grid, Grid::For(gpu, "CopyTransposed", parameters.tiles * kBlockThreads));
  return Bound(std::move(grid), parameters);
}

Result<CopyLaunch> PrepareCopy(Gpu& gpu, const Layout& source, const Layout& target, DType dtype) {
  std::array layouts = {source, target};
  AlignAxesToLast(layouts);
  const auto& [from, to] = layouts;
  const std::ptrdiff_t contiguous = std::ranges::find(from.strides, 1) - from.strides.begin();
  const bool transposes = contiguous + 1 < std::ssize(from.dims) && from.strides.back() != 0 &&
                          to.strides.back() == 1 &&
                          std::min(to.dims[contiguous], to.dims.back()) >= kShortestTransposedEdge;
  return transposes ? PrepareTransposed(gpu, from, to, contiguous, dtype)
                    : PrepareStrided(gpu, from, to, dtype);
}

// Copies input i to `targets[i]`, a part of `output`.
Result<BuiltKernel> BuildCopies(const KernelRequest& request, Gpu& gpu, const Layout& output,
                                const std::vector<Layout>& targets) {
  struct Part {
    CopyLaunch launch;
    size_t byte_offset;
  };
  const DType dtype = request.output().dtype;
  KernelPlan plan{"cuda copy", request.layouts, {output}};
  std::vector<Part> parts;
  for (size_t i = 0; i < targets.size(); ++i) {
    GR_ASSIGN(CopyLaunch launch, PrepareCopy(gpu, request.layouts[i], targets[i], dtype));
    parts.push_back({std::move(launch), targets[i].offset * SizeOf(dtype)});
    plan.nanoseconds += RoughNanoseconds(request.input(i).bytes() + request.input(i).bytes());
  }
  return MakeKernel(std::move(plan), [parts = std::move(parts)](const LaunchArgs& args) {
    for (size_t i = 0; i < parts.size(); ++i) {
      GR_TRY(parts[i].launch(args, args.inputs[i], args.out<std::byte>() + parts[i].byte_offset));
    }
    return Status();
  });
}

Result<BuiltKernel> BuildCopy(const KernelRequest& request, const BuildContext& context) {
  const Layout output = Layout::DenseInOrder(request.output().dims, request.node.Ints("order"));
  return BuildCopies(request, context.gpu, output, {output});
}

Result<BuiltKernel> BuildConcat(const KernelRequest& request, const BuildContext& context) {
  // The output follows the largest part, so that most elements need no transposing.
  const Layout& largest = *std::ranges::max_element(
      request.layouts, {}, [](const Layout& part) { return ElementCount(part.dims); });
  const Layout output =
      Layout::DenseInOrder(request.output().dims, OutputOrderOr(request, largest.MemoryOrder()));
  return BuildCopies(request, context.gpu, output, ConcatParts(request, output));
}

}  // namespace

KernelDef CopyKernel() { return {Always, BuildCopy}; }
KernelDef ConcatKernel() { return {Always, BuildConcat}; }

}  // namespace greenroom::cuda
