// The ops of graph/kernel_ops/training_ops.h, except those with windows.

#include "graph/kernel_ops/training_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

DType StatType(const OpContext& op) { return ComputeTypeFor(op.dtype(0)); }

Status RequireType(const OpContext& op, size_t i, const SymbolicType& type) {
  GR_REQUIRE(op.type(i) == type, "input {} is {}, and must be {}", i, op.type(i).ToString(),
             type.ToString());
  return {};
}

// Input `i`, which has `dims`, in the stat type. With `otherwise` it is optional.
Result<ValueId> Stat(OpContext& op, size_t i, const Shape& dims,
                     std::optional<double> otherwise = std::nullopt) {
  if (!op.has(i) && otherwise) return op.emit().Fill(*otherwise, {StatType(op), dims});
  GR_REQUIRE(op.has(i), "input {} is missing", i);
  GR_REQUIRE(IsFloat(op.dtype(i)) && op.dims(i) == dims,
             "input {} is {}, and must be floating-point with the shape {}", i,
             op.type(i).ToString(), ToString(dims));
  return op.emit().Cast(op.in(i), StatType(op));
}

Result<ValueId> Indices(OpContext& op, size_t i, const Shape& dims) {
  GR_REQUIRE(IsInteger(op.dtype(i)) && op.dims(i) == dims,
             "input {} is {}, and must be integers with the shape {}", i, op.type(i).ToString(),
             ToString(dims));
  return op.emit().Cast(op.in(i), DType::kInt64);
}

// A kernel op, or zeros if one of its inputs is empty and so every sum is.
std::vector<ValueId> KernelOrZeros(Emitter& emit, std::string_view kernel,
                                   std::vector<ValueId> inputs, Attributes attributes,
                                   const std::vector<SymbolicType>& outputs) {
  if (std::ranges::none_of(inputs, [&](ValueId v) { return ElementCount(emit.dims(v)) == 0; })) {
    return emit.Kernels(kernel, std::move(inputs), std::move(attributes), outputs);
  }
  std::vector<ValueId> zeros;
  for (const SymbolicType& output : outputs) zeros.push_back(emit.Fill(0, output));
  return zeros;
}

// The shapes of a normalisation's scale and bias, and of its mean and rstd.
struct NormShapes {
  Shape parameters;
  Shape statistics;
};

Result<NormShapes> ReadNormShapes(const OpContext& op, bool over_batch) {
  GR_TRY(op.RequireFloat());
  Shape dims = op.dims(0);
  GR_REQUIRE(dims.size() >= (over_batch ? 2U : 1U), "the input {} has no {} axis", ToString(dims),
             over_batch ? "channel" : "last");
  if (over_batch) return NormShapes{{dims[1]}, {dims[1]}};
  const Dim length = std::exchange(dims.back(), 1);
  return NormShapes{{length}, dims};
}

Status NormTraining(OpContext& op, std::string_view kernel) {
  const bool over_batch = kernel == kernel_op::kBatchNormTraining;
  GR_ASSIGN(const NormShapes shapes, ReadNormShapes(op, over_batch));
  GR_ASSIGN(const ValueId scale, Stat(op, 1, shapes.parameters, 1));
  GR_ASSIGN(const ValueId bias, Stat(op, 2, shapes.parameters, 0));
  std::vector<SymbolicType> outputs(over_batch ? 4 : 3, {StatType(op), shapes.statistics});
  outputs[0] = op.type(0);
  return op.Return(KernelOrZeros(op.emit(), kernel, {op.in(0), scale, bias},
                                 {{"epsilon", op.Float("epsilon", 1e-5F)}}, outputs));
}

Status NormGrad(OpContext& op, std::string_view kernel) {
  GR_ASSIGN(const NormShapes shapes, ReadNormShapes(op, kernel == kernel_op::kBatchNormGrad));
  GR_TRY(RequireType(op, 1, op.type(0)));
  GR_ASSIGN(const ValueId scale, Stat(op, 2, shapes.parameters, 1));
  GR_ASSIGN(const ValueId mean, Stat(op, 3, shapes.statistics));
  GR_ASSIGN(const ValueId rstd, Stat(op, 4, shapes.statistics));
  const SymbolicType vector = {StatType(op), shapes.parameters};
  return op.Return(KernelOrZeros(op.emit(), kernel, {op.in(0), op.in(1), scale, mean, rstd}, {},
                                 {op.type(0), vector, vector}));
}

Status RequireKey(const OpContext& op, size_t i) {
  return RequireType(op, i, {DType::kInt64, {2}});
}

Result<std::int64_t> ReadStream(OpContext& op) {
  const std::int64_t stream = op.Int("stream", 0);
  GR_REQUIRE(stream >= 0 && stream <= std::numeric_limits<std::uint32_t>::max(),
             "stream is {}, and must fit 32 bits", stream);
  return stream;
}

Result<float> ReadRatio(OpContext& op, float otherwise) {
  const float ratio = op.Float("ratio", otherwise);
  GR_REQUIRE(ratio >= 0 && ratio <= 1, "ratio is {}, and must be from 0 to 1", ratio);
  return ratio;
}

// What Attention and its gradient share.
struct AttentionArguments {
  std::vector<ValueId> qkv;
  ValueId mask;
  ValueId key;
  Attributes attributes;
  SymbolicType y;
  SymbolicType lse;
};

// q, k and v are the inputs from `first` on. The mask is input `mask`, and the key follows it.
Result<AttentionArguments> ReadAttention(OpContext& op, size_t first, size_t mask) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  const DType dtype = op.dtype(0);
  const Shape q = op.dims(first);
  const Shape k = op.dims(first + 1);
  const Shape v = op.dims(first + 2);
  GR_REQUIRE(q.size() == 4 && k.size() == 4 && v.size() == 4 && q[3] == k[3] &&
                 DimsBetween(q, 0, 2) == DimsBetween(k, 0, 2) &&
                 DimsBetween(k, 0, 3) == DimsBetween(v, 0, 3),
             "queries of {}, keys of {} and values of {} do not fit each other", ToString(q),
             ToString(k), ToString(v));
  GR_REQUIRE(q[3] > 0 && v[3] > 0, "the heads have no depth");
  AttentionArguments arguments{.y = {dtype, {q[0], q[1], q[2], v[3]}},
                               .lse = {StatType(op), {q[0], q[1], q[2]}}};
  for (size_t i = first; i < first + 3; ++i) {
    GR_TRY(RequireType(op, i, {dtype, op.dims(i)}));
    arguments.qkv.push_back(op.in(i));
  }
  if (op.has(mask)) {
    const Shape scores = {q[0], q[1], q[2], k[2]};
    const Shape dims = op.dims(mask);
    GR_REQUIRE(BroadcastDims(scores, dims) == scores, "a mask of {} does not fit scores of {}",
               ToString(dims), ToString(scores));
    ValueId added = op.in(mask);
    if (op.dtype(mask) == DType::kBool) {
      added = op.Op("Where", {added, emit.Scalar(0, dtype), emit.Scalar(-HUGE_VAL, dtype)});
    }
    GR_REQUIRE(IsFloat(emit.dtype(added)), "the mask is {}", NameOf(op.dtype(mask)));
    arguments.mask =
        emit.Reshape(emit.Cast(added, dtype), Concatenated(Shape(4 - dims.size(), 1), dims));
  }
  GR_ASSIGN(const float ratio, ReadRatio(op, 0));
  GR_ASSIGN(const std::int64_t stream, ReadStream(op));
  GR_REQUIRE(ratio == 0 || op.has(mask + 1), "a ratio above 0 needs a key");
  if (op.has(mask + 1)) GR_TRY(RequireKey(op, mask + 1));
  if (ratio > 0) arguments.key = op.in(mask + 1);
  arguments.attributes = {
      {"scale",
       op.Float("scale", static_cast<float>(1 / std::sqrt(static_cast<double>(q[3].Fix()))))},
      {"causal", static_cast<std::int64_t>(op.Int("causal", 0) != 0)},
      {"ratio", ratio},
      {"stream", stream}};
  return arguments;
}

Status TrainingAttention(OpContext& op) {
  GR_ASSIGN(const AttentionArguments a, ReadAttention(op, 0, 3));
  return op.Return(KernelOrZeros(op.emit(), kernel_op::kAttention,
                                 {a.qkv[0], a.qkv[1], a.qkv[2], a.mask, a.key}, a.attributes,
                                 {a.y, a.lse}));
}

Status AttentionGrad(OpContext& op) {
  GR_ASSIGN(const AttentionArguments a, ReadAttention(op, 1, 6));
  GR_TRY(RequireType(op, 0, a.y));
  GR_TRY(RequireType(op, 4, a.y));
  GR_ASSIGN(const ValueId lse, Stat(op, 5, a.lse.dims));
  return op.Return(
      KernelOrZeros(op.emit(), kernel_op::kAttentionGrad,
                    {op.in(0), a.qkv[0], a.qkv[1], a.qkv[2], op.in(4), lse, a.mask, a.key},
                    a.attributes, {op.type(1), op.type(2), op.type(3)}));
}

Status CrossEntropy(OpContext& op, std::string_view kernel) {
  GR_TRY(op.RequireFloat());
  const Shape logits = op.dims(0);
  GR_REQUIRE(logits.size() == 2 && (logits[1] > 0 || logits[0] == 0),
             "the logits are {}, and must be a matrix with at least one class", ToString(logits));
  const SymbolicType rows = {StatType(op), {logits[0]}};
  GR_ASSIGN(const ValueId target, Indices(op, 1, rows.dims));
  const Attributes attributes = {{"ignore_index", op.Int("ignore_index", -100)}};
  if (kernel == kernel_op::kCrossEntropy) {
    return op.Return(
        KernelOrZeros(op.emit(), kernel, {op.in(0), target}, attributes, {rows, rows}));
  }
  GR_ASSIGN(const ValueId lse, Stat(op, 2, rows.dims));
  GR_ASSIGN(const ValueId dloss, Stat(op, 3, rows.dims));
  return op.Return(
      KernelOrZeros(op.emit(), kernel, {op.in(0), target, lse, dloss}, attributes, {op.type(0)}));
}

Status EmbeddingGrad(OpContext& op) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  const Shape dy = op.dims(0);
  GR_REQUIRE(!dy.empty(), "the gradient is a scalar");
  GR_ASSIGN(const ValueId indices, Indices(op, 1, DimsBetween(dy, 0, dy.size() - 1)));
  const std::int64_t rows = op.Int("rows", 0);
  const std::int64_t padding = op.Int("padding_index", -1);
  GR_REQUIRE(rows > 0, "rows is {}, and must be positive", rows);
  GR_REQUIRE(padding >= -1 && padding < rows, "padding_index is {} for {} rows", padding, rows);
  const Dim count = ElementCount(op.dims(1));
  return op.Return(
      KernelOrZeros(emit, kernel_op::kEmbeddingGrad,
                    {emit.Reshape(op.in(0), {count, dy.back()}), emit.Reshape(indices, {count})},
                    {{"padding_index", padding}}, {{op.dtype(0), {rows, dy.back()}}}));
}

Status RandomUniform(OpContext& op) {
  GR_TRY(RequireKey(op, 0));
  GR_ASSIGN(const std::int64_t stream, ReadStream(op));
  GR_ASSIGN(const std::optional<Shape> shape, op.SizesOrAttribute(1, "shape"));
  return op.Return(op.emit().Kernel(kernel_op::kRandomUniform, {op.in(0)}, {{"stream", stream}},
                                    {DType::kFloat32, shape.value_or(Shape())}));
}

Status KeyedDropout(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_TRY(RequireKey(op, 1));
  GR_ASSIGN(const float ratio, ReadRatio(op, 0.5F));
  GR_ASSIGN(const std::int64_t stream, ReadStream(op));
  if (ratio == 0) return op.Return(op.in(0));
  return op.Return(op.emit().Kernel(kernel_op::kDropout, op.inputs(),
                                    {{"ratio", ratio}, {"stream", stream}}, op.type(0)));
}

// The inputs are the variables, the gradient and the rates.
template <class Rate>
OpDef Update(std::string_view kernel, size_t variables) {
  const auto lower = [=](OpContext& op) {
    GR_TRY(op.RequireFloat());
    for (size_t i = 1; i <= variables; ++i) GR_TRY(RequireType(op, i, op.type(0)));
    std::vector<ValueId> inputs = op.inputs();
    GR_ASSIGN(inputs.back(), Stat(op, variables + 1, {static_cast<std::int64_t>(Rate::kCount)}));
    return op.Return(op.emit().Update(kernel, std::move(inputs), variables));
  };
  return {OwnOpName(kernel), variables + 2, variables + 2, lower};
}

// A definition that serves several kernel ops.
OpDef Shared(std::string_view kernel, size_t required, size_t most,
             Status (*lower)(OpContext&, std::string_view)) {
  return {OwnOpName(kernel), required, most, [=](OpContext& op) { return lower(op, kernel); }};
}

}  // namespace

std::vector<OpDef> TrainingOps() {
  return {
      Shared(kernel_op::kBatchNormTraining, 1, 3, NormTraining),
      Shared(kernel_op::kLayerNormTraining, 1, 3, NormTraining),
      Shared(kernel_op::kBatchNormGrad, 2, 5, NormGrad),
      Shared(kernel_op::kLayerNormGrad, 2, 5, NormGrad),
      Shared(kernel_op::kCrossEntropy, 2, 2, CrossEntropy),
      Shared(kernel_op::kCrossEntropyGrad, 4, 4, CrossEntropy),
      {OwnOpName(kernel_op::kAttention), 3, 5, TrainingAttention},
      {OwnOpName(kernel_op::kAttentionGrad), 6, 8, AttentionGrad},
      {OwnOpName(kernel_op::kEmbeddingGrad), 2, 2, EmbeddingGrad},
      {OwnOpName(kernel_op::kRandomUniform), 1, 2, RandomUniform, 1},
      {OwnOpName(kernel_op::kDropout), 2, 2, KeyedDropout},
      Update<kernel_op::AdamRate>(kernel_op::kAdamUpdate, 3),
      Update<kernel_op::MomentumRate>(kernel_op::kMomentumUpdate, 2),
  };
}

}  // namespace greenroom
