// ONNX Runtime's layer norms.

#include "graph/ops/conversions.h"
#include "graph/ops/families.h"
#include "graph/ops/microsoft/parts.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace microsoft {
namespace {

ValueId LayerNorm(OpContext& op, ValueId x, ValueId scale, ValueId bias) {
  return op.Op("LayerNormalization", {x, scale, bias}, {{"epsilon", op.Float("epsilon", 1e-12F)}});
}

Status SimplifiedLayerNormalization(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const Shape dims = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", -1), dims.size()));
  GR_REQUIRE(BroadcastDims(dims, op.dims(1)) == dims, "a scale of {} does not fit {}",
             ToString(op.dims(1)), ToString(dims));
  op.Ignore("stash_type");
  const std::vector<ValueId> results =
      RmsNorm(op, Wide(op, 0), op.in(1), axis, op.Float("epsilon", 1e-5F));
  return op.Return({op.emit().Cast(results[0], op.dtype(1)), results[1]});
}

Status SkipNormalization(OpContext& op, bool simplified) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType(0, 2));
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  GR_REQUIRE(!dims.empty() && BroadcastDims(dims, op.dims(1)) == dims,
             "the input is {} and the skip is {}", ToString(dims), ToString(op.dims(1)));
  for (size_t i = 2; i < op.inputs().size(); ++i) {
    GR_REQUIRE(!op.has(i) || op.dims(i) == Shape{dims.back()}, "input {} is {} for rows of {}", i,
               ToString(op.dims(i)), dims.back());
  }
  const ValueId sum = Plus(op, Plus(op, Wide(op, 0), simplified ? 3 : 4), 1);
  const ValueId y =
      simplified ? RmsNorm(op, sum, op.in(2), dims.size() - 1, op.Float("epsilon", 1e-12F))[0]
                 : LayerNorm(op, sum, Wide(op, 2), Wide(op, 3));
  return op.Return({emit.Cast(y, op.dtype(0)), {}, {}, emit.Cast(sum, op.dtype(0))});
}

// The quantised op has a scale and then a zero point for each of the five inputs from kWords on.
Status EmbedNormalization(OpContext& op, bool quantized) {
  enum : std::uint8_t {
    kIds,
    kTypes,
    kWords,
    kPlaces,
    kSegments,
    kGamma,
    kBeta,
    kMask,
    kPositions
  };
  Emitter& emit = op.emit();
  const Shape ids = op.dims(kIds);
  GR_REQUIRE(ids.size() == 2 && op.dims(kWords).size() == 2, "the ids are {} and the table is {}",
             ToString(ids), ToString(op.dims(kWords)));
  GR_REQUIRE(op.has(kWords) && op.has(kPlaces) && op.has(kGamma) && op.has(kBeta) &&
                 op.has(kTypes) == op.has(kSegments),
             "a table, gamma, beta or the segments' ids are missing");
  const auto wide = [&](size_t i, ValueId x) {
    if (!quantized) return emit.Unrounded(x);
    const ValueId zero = op.in(i + 11);
    return Dequantized(emit, x, zero.valid() ? emit.Reshape(zero, {}) : zero, op.in(i + 6),
                       DType::kFloat32);
  };
  for (size_t i = 8; quantized && i < op.inputs().size(); ++i)
    GR_REQUIRE(ElementCount(op.dims(i)) == 1, "input {} is not one number", i);
  const auto rows = [&](size_t table, ValueId indices) {
    return wide(table, op.Op("Gather", {op.in(table), indices}));
  };
  const bool has_positions = !quantized && op.has(kPositions);
  const ValueId positions = has_positions ? op.in(kPositions) : PositionsAlong(op, ids[1]);
  ValueId sum = op.Op("Add", {rows(kWords, op.in(kIds)), rows(kPlaces, positions)});
  if (op.has(kTypes)) sum = op.Op("Add", {sum, rows(kSegments, op.in(kTypes))});
  const ValueId y = LayerNorm(op, sum, wide(kGamma, op.in(kGamma)), wide(kBeta, op.in(kBeta)));

  op.Ignore("mask_index_type");
  ValueId lengths = emit.Fill(0, {DType::kInt32, {ids[0]}});
  if (op.has(kMask)) {
    GR_REQUIRE(op.dims(kMask) == ids, "the mask is {} and the ids are {}", ToString(op.dims(kMask)),
               ToString(ids));
    const ValueId seen = op.Op("Equal", {op.in(kMask), emit.Scalar(1, op.dtype(kMask))});
    lengths =
        op.Op("ReduceSum", {emit.Cast(seen, DType::kInt32)}, {{"axes", Dims{1}}, {"keepdims", 0}});
  }
  const DType dtype = quantized ? DType::kFloat32 : op.dtype(kWords);
  return op.Return({emit.Cast(y, dtype), lengths, emit.Cast(sum, dtype)});
}

}  // namespace
}  // namespace microsoft

std::vector<OpDef> SkipNormOps() {
  using microsoft::EmbedNormalization;
  using microsoft::SkipNormalization;
  return {
      // ONNX Runtime writes it in ONNX's own domain.
      {"SimplifiedLayerNormalization", 2, 2, microsoft::SimplifiedLayerNormalization},
      {MicrosoftOpName("SkipLayerNormalization"), 3, 5,
       [](OpContext& op) { return SkipNormalization(op, /*simplified=*/false); }},
      {MicrosoftOpName("SkipSimplifiedLayerNormalization"), 3, 4,
       [](OpContext& op) { return SkipNormalization(op, /*simplified=*/true); }},
      {MicrosoftOpName("EmbedLayerNormalization"), 1, 9,
       [](OpContext& op) { return EmbedNormalization(op, /*quantized=*/false); }},
      {MicrosoftOpName("QEmbedLayerNormalization"), 1, 18,
       [](OpContext& op) { return EmbedNormalization(op, /*quantized=*/true); }},
  };
}

}  // namespace greenroom
