// The gradients of views, and of the ops that pick and join elements.

#include "graph/gradients/backward.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

Status PassOn(Backward& back) {
  back.Give(0, back.dy());
  return {};
}

Status Reshape(Backward& back) {
  back.Give(0, back.emit().Reshape(back.dy(), back.dims(back.in(0))));
  return {};
}

Status Transpose(Backward& back) {
  const Dims& permutation = back.node().Ints("perm");
  Dims inverse(permutation.size());
  for (std::int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  back.Give(0, back.emit().Transpose(back.dy(), inverse));
  return {};
}

// `x` with step - 1 zeros between its neighbours along `axis`.
ValueId Spread(Backward& back, ValueId x, std::int64_t axis, std::int64_t step) {
  Emitter& emit = back.emit();
  Shape dims = back.dims(x);
  const Dim count = dims[axis];
  const auto with_inner = [&](Dim size) {
    return Shape{ElementCount(DimsBetween(dims, 0, axis + 1)), size,
                 ElementCount(DimsBetween(dims, axis + 1))};
  };
  const ValueId padded = back.op().Op(
      "Concat",
      {emit.Reshape(x, with_inner(1)), emit.Fill(0, {emit.dtype(x), with_inner(step - 1)})},
      {{"axis", 1}});
  dims[axis] = count * step;
  return emit.Slice(emit.Reshape(padded, dims), axis, 0, (count - 1) * step + 1);
}

Status Slice(Backward& back) {
  const std::int64_t axis = back.node().Int("axis");
  std::int64_t step = back.node().Int("step");
  Dim start = back.node().Sizes("start")[0];
  const Dim count = back.dims(back.out())[axis];
  ValueId dy = back.dy();
  if (step != 1 && count == 0) return {};
  if (step != 1 && count > 1) {
    if (step < 0) {
      dy = back.emit().Slice(dy, axis, count - 1, count, -1);
      start += (count - 1) * step;
      step = -step;
    }
    if (step > 1 && dy.valid()) dy = Spread(back, dy, axis, step);
  }
  back.GivePart(axis, start, dy);
  return {};
}

Status Concat(Backward& back) {
  const std::int64_t axis = back.node().Int("axis");
  Dim start = 0;
  for (size_t i = 0; i < back.node().inputs.size(); ++i) {
    const Dim count = back.dims(back.in(i))[axis];
    if (back.wants(i)) back.Give(i, back.emit().Slice(back.dy(), axis, start, count));
    start += count;
  }
  return {};
}

// Adds up `dy`, which has `width` elements for each of `indices`, into a matrix of `rows`.
ValueId SumIntoRows(Emitter& emit, ValueId dy, ValueId indices, Dim rows, Dim width) {
  const Dim count = ElementCount(emit.dims(indices));
  return emit.Kernel(kernel_op::kEmbeddingGrad,
                     {emit.Reshape(dy, {count, width}), emit.Reshape(indices, {count})},
                     {{"padding_index", -1}}, {emit.dtype(dy), {rows, width}});
}

Status Gather(Backward& back) {
  Emitter& emit = back.emit();
  const std::int64_t axis = back.node().Int("axis");
  const Shape dims = back.dims(back.in(0));
  const Dim outer = ElementCount(DimsBetween(dims, 0, axis));
  const Dim inner = ElementCount(DimsBetween(dims, axis + 1));
  const Dim count = ElementCount(back.dims(back.in(1)));
  const ValueId by_index =
      emit.Transpose(emit.Reshape(back.dy(), {outer, count, inner}), {1, 0, 2});
  const ValueId rows = SumIntoRows(emit, by_index, back.in(1), dims[axis], outer * inner);
  const ValueId by_outer =
      emit.Transpose(emit.Reshape(rows, {dims[axis], outer, inner}), {1, 0, 2});
  back.Give(0, emit.Reshape(by_outer, dims));
  return {};
}

Status GatherNd(Backward& back) {
  Emitter& emit = back.emit();
  const Shape dims = back.dims(back.in(0));
  const size_t indexed = back.node().Int("batch_dims") + back.dims(back.in(1)).back().Fix();
  const Shape leading = DimsBetween(dims, 0, indexed);
  const Dim rows = ElementCount(leading);
  const ValueId numbers = emit.Reshape(PositionsAlong(back.op(), rows), leading);
  const ValueId taken = back.op().Op("GatherND", {numbers, back.in(1)}, back.node().attributes);
  const Dim width = ElementCount(DimsBetween(dims, indexed));
  back.Give(0, emit.Reshape(SumIntoRows(emit, back.dy(), taken, rows, width), dims));
  return {};
}

// For an op that took the elements of input 0 at `indices`.
Status TakenAt(Backward& back, ValueId indices) {
  const ValueId zeros = back.emit().Fill(0, back.emit().type(back.in(0)));
  back.Give(0, back.op().Op("ScatterElements", {zeros, indices, back.dy()},
                            {{"axis", back.node().Int("axis")}, {"reduction", "add"}}));
  return {};
}

}  // namespace

GradientRules IndexRules() {
  return {
      {kernel_op::kReshape, Reshape},
      {kernel_op::kExpand, PassOn},
      {kernel_op::kCopy, PassOn},
      {kernel_op::kTranspose, Transpose},
      {kernel_op::kSlice, Slice},
      {kernel_op::kConcat, Concat},
      {kernel_op::kGather, Gather},
      {kernel_op::kGatherNd, GatherNd},
      {kernel_op::kGatherElements, [](Backward& back) { return TakenAt(back, back.in(1)); }},
      {kernel_op::kTopK, [](Backward& back) { return TakenAt(back, back.out(1)); }},
  };
}

}  // namespace greenroom
