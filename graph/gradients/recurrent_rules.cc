// The gradient of an RNN, GRU or LSTM: a kernel takes the steps backwards, and one product over all
// of them gives the weights' gradient.

#include "graph/gradients/backward.h"
#include "graph/kernel_ops/signal_ops.h"

namespace greenroom {
namespace {

enum Input : std::uint8_t { kProjected, kWeights, kFirstH, kFirstC, kLengths, kExtra };
enum Output : std::uint8_t { kDGates, kDFirstH, kDFirstC, kBefore, kSide, kDExtra };

// From two of [steps, batch, directions, _] to [directions, dgates' last, h's last].
ValueId SumOfProducts(Backward& back, ValueId dgates, ValueId h) {
  const auto by_direction = [&](ValueId x, const Dims& order) {
    const Shape dims = back.dims(x);
    return back.emit().Transpose(back.emit().Reshape(x, {dims[0] * dims[1], dims[2], dims[3]}),
                                 order);
  };
  return back.op().Op("MatMul", {by_direction(dgates, {1, 2, 0}), by_direction(h, {1, 0, 2})});
}

ValueId OfWeights(Backward& back, const std::vector<ValueId>& results) {
  const auto cell = static_cast<Cell>(back.node().Int("cell"));
  if (cell != Cell::kGru && cell != Cell::kGruLinearBeforeReset)
    return SumOfProducts(back, results[kDGates], results[kBefore]);
  const Dim hidden = back.dims(back.out())[3];
  const auto gates = [&](int first, int count) {
    return back.emit().Slice(results[kDGates], 3, first * hidden, count * hidden);
  };
  const ValueId front = SumOfProducts(back, gates(0, 2), results[kBefore]);
  const ValueId candidate = cell == Cell::kGru
                                ? SumOfProducts(back, gates(2, 1), results[kSide])
                                : SumOfProducts(back, results[kSide], results[kBefore]);
  return back.op().Op("Concat", {front, candidate}, {{"axis", 1}});
}

Status Recurrence(Backward& back) {
  Emitter& emit = back.emit();
  std::vector<ValueId> inputs = back.node().inputs;
  inputs.push_back(back.out());
  for (size_t i = 0; i < 3; ++i)
    inputs.push_back(i < back.node().outputs.size() ? back.DyOrZeros(i) : ValueId());
  const SymbolicType y = emit.type(back.out());
  const SymbolicType state = emit.type(back.in(kFirstH));
  SymbolicType extra = state;
  extra.dims[2] *= 3;
  const std::vector<ValueId> results =
      back.Kernels(kernel_op::kRecurrenceGrad, std::move(inputs),
                   {emit.type(back.in(kProjected)), state, state, y, y, extra});
  GR_TRY(emit.status());
  back.Give(kProjected, results[kDGates]);
  back.Give(kFirstH, results[kDFirstH]);
  back.Give(kFirstC, results[kDFirstC]);
  if (back.wants(kWeights)) back.Give(kWeights, OfWeights(back, results));
  if (back.wants(kExtra)) {
    const Shape dims = back.dims(back.in(kExtra));
    const ValueId rows = emit.Slice(results[kDExtra], 2, 0, dims[1]);
    back.Give(kExtra, emit.Reshape(back.Sum(rows, {1}), dims));
  }
  return {};
}

}  // namespace

GradientRules RecurrentRules() { return {{kernel_op::kRecurrence, Recurrence}}; }

}  // namespace greenroom
