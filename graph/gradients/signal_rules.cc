// The gradient of a Fourier transform, which is the transform in the other direction.

#include "graph/gradients/backward.h"
#include "graph/gradients/term.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

// [batch, frames, taken, parts]: the gradient of each frame's samples, after the window.
Term OfFrames(Backward& back) {
  Emitter& emit = back.emit();
  const std::int64_t length = back.node().Int("length");
  const std::int64_t inverse = back.node().Int("inverse");
  const Shape x = back.dims(back.in(0));
  const Shape y = back.dims(back.out());
  const bool mirrors = y[3] == 1;
  const Dim taken = back.in(1).valid() ? length : Min(x[1], mirrors ? length / 2 + 1 : length);
  const ValueId lines =
      emit.Kernel(kernel_op::kFourier, {emit.Reshape(back.dy(), {y[0] * y[1], y[2], y[3]}), {}},
                  {{"length", length}, {"step", length}, {"inverse", 1 - inverse}},
                  {emit.dtype(back.dy()), {y[0] * y[1], 1, taken, 2}});
  const auto size = static_cast<double>(length);
  const Term frames =
      Term(emit, emit.Slice(emit.Reshape(lines, {y[0], y[1], taken, 2}), 3, 0, x[2])) *
      (inverse != 0 ? 1 / size : size);
  if (!mirrors) return frames;
  // A bin stands for its mirror image too, unless it is its own.
  const Term bin(emit, PositionsAlong(back.op(), taken, 0, 2));
  return (bin * (size - 2 * bin)).IsZero().Then(frames, frames * 2);
}

Status Fourier(Backward& back) {
  Emitter& emit = back.emit();
  OpContext& op = back.op();
  Term frames = OfFrames(back);
  GR_TRY(emit.status());
  const Shape dims = back.dims(frames.id());
  const Term starts = Term(emit, PositionsAlong(op, dims[1], 0, 2)) *
                      Term(emit, IntegerScalar(op, back.node().Int("step")));
  const ValueId samples = (starts + Term(emit, PositionsAlong(op, dims[2]))).id();
  if (back.wants(1)) {
    const Term read(emit, op.Op("Gather", {back.in(0), samples}, {{"axis", 1}}));
    back.Give(1, emit.Reshape(back.Sum((frames * read).id(), {0, 1, 3}), {dims[2]}));
  }
  if (!back.wants(0)) return {};
  if (back.in(1).valid()) frames = frames * Term(emit, emit.Reshape(back.in(1), {dims[2], 1}));
  const Shape joined = {dims[0], dims[1] * dims[2], dims[3]};
  const ValueId updates = emit.Reshape(frames.id(), joined);
  if (KnownEqual(dims[1], 1)) {
    back.GivePart(1, 0, updates);
    return {};
  }
  const ValueId indices = emit.Expand(emit.Reshape(samples, {1, joined[1], 1}), joined);
  back.Give(0, op.Op("ScatterElements", {emit.Fill(0, emit.type(back.in(0))), indices, updates},
                     {{"axis", 1}, {"reduction", "add"}}));
  return {};
}

}  // namespace

GradientRules SignalRules() { return {{kernel_op::kFourier, Fourier}}; }

}  // namespace greenroom
