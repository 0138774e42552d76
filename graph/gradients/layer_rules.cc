// The gradients of matmuls, and of the layers that have gradient kernels in training_ops.h.

#include <algorithm>
#include <cmath>

#include "graph/gradients/backward.h"
#include "graph/gradients/term.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/quantized_ops.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

ValueId Transposed(Emitter& emit, ValueId matrices) {
  if (!matrices.valid()) return {};
  Dims order = AllAxes(emit.dims(matrices).size());
  std::swap(order.back(), order[order.size() - 2]);
  return emit.Transpose(matrices, order);
}

ValueId AsRows(Emitter& emit, ValueId x) {
  const Shape dims = emit.dims(x);
  return emit.Reshape(x, {ElementCount(DimsBetween(dims, 0, dims.size() - 1)), dims.back()});
}

Status MatMul(Backward& back) {
  Emitter& emit = back.emit();
  const auto product = [&](ValueId a, ValueId b) { return back.op().Op("MatMul", {a, b}); };
  if (back.wants(0)) back.Give(0, product(back.dy(), Transposed(emit, back.in(1))));
  back.Give(2, back.dy());
  if (!back.wants(1)) return {};
  const bool is_shared = back.dims(back.in(1)).size() == 2;
  const ValueId a = is_shared ? AsRows(emit, back.in(0)) : back.in(0);
  const ValueId dy = is_shared ? AsRows(emit, back.dy()) : back.dy();
  // The gradient lies in memory as the weights do, so that their update needs no copy.
  const bool is_turned =
      is_shared && back.forward().Producer(back.in(1), kernel_op::kTranspose) != nullptr;
  back.Give(1, is_turned ? Transposed(emit, product(Transposed(emit, dy), a))
                         : product(Transposed(emit, a), dy));
  return {};
}

Status Determinant(Backward& back) {
  Emitter& emit = back.emit();
  const ValueId cofactors =
      back.Kernels(kernel_op::kCofactors, {back.in(0)}, {emit.type(back.in(0))})[0];
  const ValueId dy = emit.Reshape(back.dy(), Concatenated(back.dims(back.dy()), {1, 1}));
  back.Give(0, back.op().Op("Mul", {cofactors, dy}));
  return {};
}

void GiveChannelBias(Backward& back) {
  if (!back.wants(2)) return;
  Dims axes = AllAxes(back.dims(back.dy()).size());
  axes.erase(axes.begin() + 1);
  back.Give(2, back.emit().Reshape(back.Sum(back.dy(), axes), back.dims(back.in(2))));
}

Status Conv(Backward& back) {
  back.GiveKernel(0, kernel_op::kConvInputGrad, {back.dy(), back.in(1)});
  back.GiveKernel(1, kernel_op::kConvWeightGrad, {back.dy(), back.in(0)});
  GiveChannelBias(back);
  return {};
}

// It is the input gradient of a convolution, so the roles are exchanged.
Status ConvTranspose(Backward& back) {
  Emitter& emit = back.emit();
  const Node& node = back.node();
  Shape after = node.Sizes("pads_end");
  ValueId dy = back.dy();
  for (size_t i = 0; i < after.size(); ++i) {
    // Negative padding stands for results that no window reaches.
    dy = emit.Slice(dy, i + 2, 0, back.dims(back.out())[i + 2] + Min(after[i], 0));
    after[i] = Max(after[i], 0);
  }
  const auto give = [&](size_t i, std::string_view kernel, std::vector<ValueId> inputs) {
    if (!back.wants(i)) return;
    back.Give(i, emit.Kernel(kernel, std::move(inputs), node.attributes, emit.type(back.in(i)),
                             {{"pads_begin", node.Sizes("pads_begin")}, {"pads_end", after}}));
  };
  give(0, kernel_op::kConv, {dy, back.in(1), {}});
  give(1, kernel_op::kConvWeightGrad, {back.in(0), dy});
  GiveChannelBias(back);
  return {};
}

Result<std::vector<ValueId>> CallOwn(Backward& back, std::string_view name,
                                     std::vector<ValueId> inputs, Attributes attributes = {}) {
  const std::shared_ptr<const OpDef> def = FindOp(OwnOpName(name));
  return back.op().Call({def.get(), kNewestOpset, std::move(inputs), std::move(attributes), 3});
}

void GiveEach(Backward& back, const std::vector<ValueId>& gradients) {
  for (size_t i = 0; i < gradients.size(); ++i) back.Give(i, gradients[i]);
}

// `results` are those of the forward op for training.
Status Norm(Backward& back, std::string_view kernel, const std::vector<ValueId>& results) {
  GR_TRY(back.RequireOnlyFirstOutput());
  GR_ASSIGN(const std::vector<ValueId> gradients,
            CallOwn(back, kernel, {back.dy(), back.in(0), back.in(1), results[1], results[2]}));
  GiveEach(back, gradients);
  return {};
}

// It keeps no statistics, so they are computed again.
Status LayerNorm(Backward& back) {
  GR_ASSIGN(const std::vector<ValueId> results,
            CallOwn(back, kernel_op::kLayerNormTraining, {back.in(0)}, back.node().attributes));
  return Norm(back, kernel_op::kLayerNormGrad, results);
}

// The gradient of the scores. The kernels never hold those whole, so they are computed again.
ValueId OfAttentionScores(Backward& back) {
  Emitter& emit = back.emit();
  OpContext& op = back.op();
  const Node& node = back.node();
  const auto wide = [&](ValueId x) { return Term(emit, x).Unrounded(); };
  const auto product = [&](ValueId a, ValueId b) {
    return wide(op.Op("MatMul", {wide(a).id(), Transposed(emit, wide(b).id())}));
  };
  Term scores = product(back.in(0), back.in(1)) * node.Float("scale") + wide(back.in(3));
  if (node.Int("causal") != 0) {
    const Term query(emit, PositionsAlong(op, back.dims(back.in(0))[2], 0, 2));
    const Term key(emit, PositionsAlong(op, back.dims(back.in(1))[2]));
    scores = (key > query).Then(scores.Number(-HUGE_VAL), scores);
  }
  const Term probabilities(emit, op.Op("Softmax", {scores.id()}));
  Term dprobabilities = product(back.dy(), back.in(2));
  if (back.in(4).valid()) {
    dprobabilities = wide(op.Op(OwnOpName(kernel_op::kDropout), {dprobabilities.id(), back.in(4)},
                                {{"ratio", node.Float("ratio")}, {"stream", node.Int("stream")}}));
  }
  const Term mean(emit, back.Sum((wide(back.dy()) * wide(back.out())).id(), {3}));
  // For a query that sees nothing, the softmax is NaN.
  return (probabilities * (dprobabilities - mean)).If(probabilities.Equals(probabilities)).id();
}

Status Attention(Backward& back) {
  GR_TRY(back.RequireOnlyFirstOutput());
  if (back.wants(3)) back.Give(3, OfAttentionScores(back));
  const Emitter& emit = back.emit();
  GiveEach(back,
           back.Kernels(kernel_op::kAttentionGrad,
                        {back.dy(), back.in(0), back.in(1), back.in(2), back.out(0), back.out(1),
                         back.in(3), back.in(4)},
                        {emit.type(back.in(0)), emit.type(back.in(1)), emit.type(back.in(2))}));
  return {};
}

// For an op whose first input alone has a gradient. The kernel reads what `operands` picks.
auto OneKernel(std::string_view kernel, std::vector<ValueId> (*operands)(const Backward&)) {
  return [=](Backward& back) {
    GR_TRY(back.RequireOnlyFirstOutput());
    back.GiveKernel(0, kernel, operands(back));
    return Status();
  };
}

}  // namespace

GradientRules LayerRules() {
  using Values = std::vector<ValueId>;
  return {
      {kernel_op::kMatMul, MatMul},
      {kernel_op::kBlockMatMul,
       OneKernel(kernel_op::kBlockMatMulGrad,
                 [](const Backward& b) { return Values{b.dy(), b.in(1), b.in(2), b.in(3)}; })},
      {kernel_op::kDeterminant, Determinant},
      {kernel_op::kConv, Conv},
      {kernel_op::kConvTranspose, ConvTranspose},
      {kernel_op::kAttention, Attention},
      {kernel_op::kLayerNorm, LayerNorm},
      {kernel_op::kLayerNormTraining,
       [](Backward& b) { return Norm(b, kernel_op::kLayerNormGrad, b.node().outputs); }},
      {kernel_op::kBatchNormTraining,
       [](Backward& b) { return Norm(b, kernel_op::kBatchNormGrad, b.node().outputs); }},
      {kernel_op::kMaxPool, OneKernel(kernel_op::kMaxPoolGrad,
                                      [](const Backward& b) { return Values{b.dy(), b.in(0)}; })},
      {kernel_op::kAveragePool,
       OneKernel(kernel_op::kAveragePoolGrad, [](const Backward& b) { return Values{b.dy()}; })},
      {kernel_op::kDropout,
       OneKernel(kernel_op::kDropout, [](const Backward& b) { return Values{b.dy(), b.in(1)}; })},
      {kernel_op::kCrossEntropy,
       OneKernel(kernel_op::kCrossEntropyGrad,
                 [](const Backward& b) { return Values{b.in(0), b.in(1), b.out(1), b.dy()}; })},
  };
}

}  // namespace greenroom
