#include "device/cuda/kernels/gemm_arrangement.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "graph/tensor/strided_copy.h"

namespace greenroom::cuda {
namespace {

constexpr std::int64_t kLargestExtent = std::numeric_limits<std::int32_t>::max();
// Past this, copying the operands so that their batch axes merge takes fewer launches.
constexpr std::int64_t kMostCalls = 3;

// The last two axes of `layout`, if cuBLASLt can read them and step over the others.
std::optional<MatrixStack> AsMatrices(const Layout& layout) {
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.dims[axis] > 1 && layout.strides[axis] < 0) return std::nullopt;
  }
  const size_t rows = layout.rank() - 2;
  const size_t columns = rows + 1;
  for (const bool column_major : {false, true}) {
    const size_t contiguous = column_major ? rows : columns;
    const size_t strided = column_major ? columns : rows;
    const std::int64_t run = layout.dims[contiguous];
    const std::int64_t pitch = layout.dims[strided] > 1 ? layout.strides[strided] : run;
    if ((run == 1 || layout.strides[contiguous] == 1) && pitch >= run && pitch <= kLargestExtent) {
      return MatrixStack{layout.dims[rows], layout.dims[columns], column_major, pitch};
    }
  }
  return std::nullopt;
}

Layout Readable(const Layout& layout) {
  return AsMatrices(layout) ? layout : Layout::Dense(layout.dims);
}

// The axes of `layout` before its matrices, broadcast to `batch`.
Layout BatchAxes(Layout layout, const Dims& batch) {
  layout.dims.resize(layout.rank() - 2);
  layout.strides.resize(layout.rank());
  return layout.BroadcastTo(batch);
}

// For operands that are Readable.
GemmArrangement Arrange(const Layout& a, const Layout& b, const TensorType& type) {
  std::array views = {a, b, Layout::Dense(type.dims)};
  // With one right-hand matrix, the left's matrices are best taken as one tall one.
  const std::int64_t all_rows = ElementCount(type.dims) / type.dims.back();
  if (b.rank() == 2 && all_rows <= kLargestExtent) {
    const std::optional<Layout> tall = a.Reshaped({all_rows, a.dims.back()});
    if (tall && AsMatrices(*tall)) views = {*tall, b, Layout::Dense({all_rows, type.dims.back()})};
  }

  GemmArrangement result{a, b, {.dtype = type.dtype}};
  const Dims batch(views[2].dims.begin(), views[2].dims.end() - 2);
  std::ranges::transform(views, result.calls.begin(),
                         [&](const Layout& view) { return BatchAxes(view, batch); });
  MergeAxes(result.calls);
  // The longest axis is cuBLASLt's, and the calls step over the others.
  const Dims& merged = result.calls[0].dims;
  const auto longest = std::ranges::max_element(merged) - merged.begin();
  result.problem.batch = merged[longest] <= kLargestExtent ? merged[longest] : 1;
  const std::array stacks = {&result.problem.a, &result.problem.b, &result.problem.output};
  for (size_t i = 0; i < stacks.size(); ++i) {
    *stacks[i] = AsMatrices(views[i]).value_or(MatrixStack());
    if (result.problem.batch == 1) continue;
    stacks[i]->batch_stride = result.calls[i].strides[longest];
    result.calls[i].dims[longest] = 1;
  }
  return result;
}

}  // namespace

GemmArrangement GemmArrangement::For(const Layout& a, const Layout& b, const TensorType& output) {
  const auto calls = [](const GemmArrangement& of) { return ElementCount(of.calls[0].dims); };
  GemmArrangement in_place = Arrange(Readable(a), Readable(b), output);
  if (calls(in_place) <= kMostCalls) return in_place;
  // A copy that keeps an operand's contiguous axis needs no transposing.
  const auto packed = [](const Layout& layout) {
    Dims order = AllAxes(layout.rank());
    if (AsMatrices(layout).value_or(MatrixStack()).column_major) {
      std::iter_swap(order.end() - 2, order.end() - 1);
    }
    return Layout::DenseInOrder(layout.dims, order);
  };
  GemmArrangement copied = Arrange(packed(a), packed(b), output);
  return calls(copied) < calls(in_place) ? std::move(copied) : std::move(in_place);
}

}  // namespace greenroom::cuda
