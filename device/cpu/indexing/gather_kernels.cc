// Kernels that read at indices. Each checks every index before it reads anything.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "device/cpu/indexing/indices.h"
#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {
namespace {

// Builds a kernel whose output is `pieces` runs of `length` elements. `locate(indices, piece)`
// gives the position in the data at which a run starts.
template <class Locate>
BuiltKernel CopyRuns(const KernelRequest& request, const Context& context, Layout data,
                     Layout output, Dims sizes, std::int64_t length, Locate locate) {
  const std::int64_t index_count = ElementCount(request.input(1).dims);
  const std::int64_t pieces = ElementCount(output.dims) / length;
  const auto element = static_cast<std::int64_t>(SizeOf(request.output().dtype));
  KernelPlan plan{
      "gather", {std::move(data), Layout::Dense(request.input(1).dims)}, {std::move(output)}};
  const WorkSplit split(context, pieces, static_cast<double>(pieces * (40 + length)) / 4, plan);
  return MakeKernel(std::move(plan), [=, sizes = std::move(sizes)](const LaunchArgs& args) {
    const auto* const indices = args.in<std::int64_t>(1);
    GR_TRY(CheckIndices(indices, index_count, sizes));
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t piece = begin; piece < end; ++piece) {
        std::memcpy(args.out<std::byte>() + piece * length * element,
                    args.in<std::byte>(0) + locate(indices, piece) * element, length * element);
      }
    });
    return Status();
  });
}

// A gather of 4-byte elements along the innermost axis, which has no division or call for each.
BuiltKernel PickElements(const KernelRequest& request, const Context& context, const Slabs& slabs,
                         Layout output) {
  using Element = std::uint32_t;
  const std::int64_t count = ElementCount(request.input(1).dims);
  const std::int64_t total = slabs.outer * count;
  KernelPlan plan{
      "gather", {slabs.layout, Layout::Dense(request.input(1).dims)}, {std::move(output)}};
  const WorkSplit split(context, total, static_cast<double>(total), plan);
  return MakeKernel(std::move(plan), [=, sizes = Dims{slabs.length}](const LaunchArgs& args) {
    const auto* const indices = args.in<std::int64_t>(1);
    GR_TRY(CheckIndices(indices, count, sizes));
    split.Run([&](std::int64_t begin, std::int64_t end) {
      const std::int64_t size = sizes[0];
      for (std::int64_t row = begin / count; row * count < end; ++row) {
        const Element* const from = args.in<Element>(0) + row * size;
        Element* const to = args.out<Element>() + row * count;
        const std::int64_t last = std::min(count, end - row * count);
        for (std::int64_t i = std::max<std::int64_t>(begin - row * count, 0); i < last; ++i) {
          std::memcpy(to + i, from + FromStart(indices[i], size), sizeof(Element));
        }
      }
    });
    return Status();
  });
}

Result<BuiltKernel> BuildGather(const KernelRequest& request, const Context& context) {
  const Dims& dims = request.input(0).dims;
  const std::int64_t axis = request.node.Int("axis");
  // With a vector of indices the output has the data's axes, and can keep their order.
  const bool keeps_order = request.input(1).dims.size() == 1;
  const Slabs slabs = Slabs::Around(keeps_order ? request.layouts[0] : Layout::Dense(dims), {axis});
  const Dims& out = request.output().dims;
  const std::int64_t count = ElementCount(request.input(1).dims);
  const Layout output = keeps_order ? Layout::DenseInOrder(out, slabs.order) : Layout::Dense(out);
  if (slabs.inner == 1 && SizeOf(request.output().dtype) == sizeof(std::uint32_t)) {
    return PickElements(request, context, slabs, output);
  }
  return CopyRuns(request, context, slabs.layout, output, {dims[axis]}, slabs.inner,
                  [count, size = dims[axis], inner = slabs.inner](const std::int64_t* indices,
                                                                  std::int64_t piece) {
                    return (piece / count * size + FromStart(indices[piece % count], size)) * inner;
                  });
}

Result<BuiltKernel> BuildGatherElements(const KernelRequest& request, const Context& context) {
  const Layout& data = request.layouts[0];
  const std::int64_t axis = request.node.Int("axis");
  Layout others{request.output().dims, data.strides};
  others.strides[axis] = 0;
  return CopyRuns(request, context, data, Layout::Dense(others.dims), {data.dims[axis]}, 1,
                  [others, size = data.dims[axis], stride = data.strides[axis]](
                      const std::int64_t* indices, std::int64_t piece) {
                    return others.PositionOf(piece) + FromStart(indices[piece], size) * stride;
                  });
}

Result<BuiltKernel> BuildGatherNd(const KernelRequest& request, const Context& context) {
  const Dims& dims = request.input(0).dims;
  const std::int64_t depth = request.input(1).dims.back();
  const auto first = dims.begin() + request.node.Int("batch_dims");
  const Dims sizes(first, first + depth);
  const std::int64_t length = ElementCount(Dims(first + depth, dims.end()));
  const std::int64_t per_batch =
      ElementCount(request.input(1).dims) / depth / ElementCount(Dims(dims.begin(), first));
  return CopyRuns(request, context, Layout::Dense(dims), Layout::Dense(request.output().dims),
                  sizes, length, [=](const std::int64_t* indices, std::int64_t piece) {
                    return FlatIndex(piece / per_batch, indices + piece * depth, sizes) * length;
                  });
}

}  // namespace

KernelDef GatherKernel() { return {Always, BuildGather}; }
KernelDef GatherElementsKernel() { return {Always, BuildGatherElements}; }
KernelDef GatherNdKernel() { return {Always, BuildGatherNd}; }

}  // namespace greenroom::cpu
