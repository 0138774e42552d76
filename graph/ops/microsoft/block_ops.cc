// ONNX Runtime's ops on weights that are quantised in blocks, several to a byte.

#include <bit>
#include <cmath>

#include "graph/kernel_ops/quantized_ops.h"
#include "graph/ops/conversions.h"
#include "graph/ops/families.h"
#include "graph/ops/microsoft/parts.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace microsoft {
namespace {

constexpr std::int64_t kLongest = std::int64_t{1} << 30;

std::int64_t CeilDiv(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

Status CheckBlocks(std::int64_t bits, std::int64_t block) {
  GR_REQUIRE(bits == 2 || bits == 4 || bits == 8, "bits is {}, and must be 2, 4 or 8", bits);
  GR_REQUIRE(
      block >= 16 && block <= kLongest && std::has_single_bit(static_cast<std::uint64_t>(block)),
      "block_size is {}, and must be a power of two from 16 on", block);
  return {};
}

// The codes in the bytes of `x`, the low ones first, along its last axis.
ValueId Unpacked(Emitter& emit, ValueId x, std::int64_t bits, DType output) {
  if (bits == 8) return emit.Cast(x, output);
  std::vector<float> shifts;
  for (int shift = 0; shift < 8; shift += static_cast<int>(bits))
    shifts.push_back(std::ldexp(1.0F, -shift));
  const double count = std::ldexp(1, static_cast<int>(bits));
  Shape dims = emit.dims(x);
  using enum Opcode;
  const ValueId codes = emit.Formula({{kMul, {0, 1}},
                                      {kFloor, {3}},
                                      {kDiv, {4, 2}},
                                      {kFloor, {5}},
                                      {kMul, {6, 2}},
                                      {kSub, {4, 7}}},
                                     {emit.Reshape(x, Concatenated(dims, {1})),
                                      emit.Constant(Tensor::From({std::ssize(shifts)}, shifts)),
                                      emit.Scalar(count, DType::kFloat32)},
                                     output);
  dims.back() *= 8 / bits;
  return emit.Reshape(codes, dims);
}

// The block of each of `length` places.
ValueId BlockNumbers(OpContext& op, Dim length, std::int64_t block) {
  return op.Op("Div", {PositionsAlong(op, length), IntegerScalar(op, block)});
}

// Input `i` with `dims`. Older files have such inputs flat.
Result<ValueId> Rows(OpContext& op, size_t i, std::string_view name, Shape dims) {
  GR_REQUIRE(ElementCount(op.dims(i)) == ElementCount(dims),
             "{} is {}, and N, K and block_size need {}", name, ToString(op.dims(i)),
             ToString(dims));
  return op.emit().Reshape(op.in(i), std::move(dims));
}

Status CheckMatrix(OpContext& op, std::int64_t depth, std::int64_t columns, size_t scales) {
  GR_TRY(op.RequireFloat());
  GR_REQUIRE(depth > 0 && columns > 0 && depth <= kLongest && columns <= kLongest,
             "K is {} and N is {}", depth, columns);
  GR_REQUIRE(op.dtype(1) == DType::kUint8 && op.dtype(scales) == op.dtype(0) &&
                 op.dtype(0) != DType::kFloat64,
             "A is {}, B is {} and the scales are {}", NameOf(op.dtype(0)), NameOf(op.dtype(1)),
             NameOf(op.dtype(scales)));
  return {};
}

// Its gradient multiplies by the transposed weights.
Status MatMulNBits(OpContext& op, bool is_gradient) {
  enum : std::uint8_t { kLeft, kCodes, kScales, kZeros, kGroups, kBias };
  const std::int64_t depth = op.Int("K", 0);
  const std::int64_t columns = op.Int("N", 0);
  const std::int64_t bits = op.Int("bits", 4);
  const std::int64_t block = op.Int("block_size", 0);
  const std::int64_t quantizes_left = op.Int("accuracy_level", 0) == 4 ? 1 : 0;
  GR_TRY(CheckMatrix(op, depth, columns, kScales));
  GR_TRY(CheckBlocks(bits, block));
  GR_TRY(RequireNo(op, kBias + 1, {"weight_prepacked"}));
  Shape dims = op.dims(kLeft);
  GR_REQUIRE(!dims.empty() && dims.back() == (is_gradient ? columns : depth),
             "A is {}, K is {} and N is {}", ToString(dims), depth, columns);
  GR_REQUIRE(!op.has(kBias) || op.dims(kBias) == Shape{columns}, "the bias is {}, and N is {}",
             ToString(op.dims(kBias)), columns);
  dims.back() = is_gradient ? depth : columns;

  Emitter& emit = op.emit();
  const std::int64_t blocks = CeilDiv(depth, block);
  GR_ASSIGN(const ValueId codes, Rows(op, kCodes, "B", {columns, blocks, block * bits / 8}));
  GR_ASSIGN(ValueId scales, Rows(op, kScales, "scales", {columns, blocks}));
  scales = emit.Unrounded(scales);
  ValueId zeros;
  if (op.has(kZeros) && op.dtype(kZeros) == DType::kUint8) {
    GR_ASSIGN(zeros, Rows(op, kZeros, "zero_points", {columns, CeilDiv(blocks * bits, 8)}));
    zeros = emit.Slice(Unpacked(emit, zeros, bits, DType::kUint8), 1, 0, blocks);
  } else if (op.has(kZeros)) {
    GR_ASSIGN(zeros, Rows(op, kZeros, "zero_points", {columns, blocks}));
  }
  const auto is_known = [&](ValueId x) { return emit.constant(x) != nullptr; };
  ValueId y;
  if (emit.target().has_quantized_kernels && bits >= 4 && !op.has(kGroups) && is_known(codes) &&
      is_known(scales) &&
      (!zeros.valid() || (is_known(zeros) && emit.dtype(zeros) == DType::kUint8))) {
    y = emit.Kernel(is_gradient ? kernel_op::kBlockMatMulGrad : kernel_op::kBlockMatMul,
                    {Wide(op, kLeft), codes, scales, zeros},
                    {{"bits", bits}, {"quantizes_left", quantizes_left}}, {DType::kFloat32, dims});
  } else {
    if (!zeros.valid()) zeros = emit.Fill(1 << (bits - 1), {DType::kFloat32, {columns, blocks}});
    GR_REQUIRE(!op.has(kGroups) || (op.dims(kGroups).size() == 1 && op.dims(kGroups)[0] >= depth),
               "g_idx is {}, and K is {}", ToString(op.dims(kGroups)), depth);
    const auto spread = [&](ValueId x) {
      if (!op.has(kGroups))
        return emit.Reshape(emit.Cast(x, DType::kFloat32), {columns, blocks, 1});
      return op.Op("Gather",
                   {emit.Cast(x, DType::kFloat32), emit.Slice(op.in(kGroups), 0, 0, depth)},
                   {{"axis", 1}});
    };
    const auto cut = [&](ValueId x) {
      return emit.Slice(emit.Reshape(x, {columns, blocks * block}), 1, 0, depth);
    };
    ValueId weights = emit.WithoutFoldingWeights(
        codes, [&] { return Unpacked(emit, codes, bits, DType::kFloat32); });
    if (op.has(kGroups)) weights = cut(weights);
    weights = op.Op("Mul", {op.Op("Sub", {weights, spread(zeros)}), spread(scales)});
    if (!op.has(kGroups)) weights = cut(weights);
    y = op.Op("MatMul", {Wide(op, kLeft), is_gradient ? weights : emit.Transpose(weights, {1, 0})});
  }
  return op.Return(emit.Cast(Plus(op, y, kBias), op.dtype(kLeft)));
}

// The two numbers in each byte of bitsandbytes' formats, the high half first.
Result<Tensor> Bnb4Table(bool normal) {
  constexpr float kFp4[] = {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F};
  constexpr float kNf4[] = {-1,
                            -0.696192801F,
                            -0.525073051F,
                            -0.394917488F,
                            -0.284441382F,
                            -0.18477343F,
                            -0.0910500363F,
                            0,
                            0.0795802996F,
                            0.160930201F,
                            0.246112302F,
                            0.337915242F,
                            0.440709829F,
                            0.562617004F,
                            0.722956836F,
                            1};
  std::vector<float> table;
  for (int byte = 0; byte < 256; ++byte) {
    for (const int code : {byte / 16, byte % 16})
      table.push_back(normal ? kNf4[code] : code < 8 ? kFp4[code] : -kFp4[code - 8]);
  }
  return Tensor::From({256, 2}, table);
}

Status MatMulBnb4(OpContext& op) {
  const std::int64_t depth = op.Int("K", 0);
  const std::int64_t columns = op.Int("N", 0);
  const std::int64_t block = op.Int("block_size", 0);
  const std::int64_t format = op.Int("quant_type", -1);
  GR_TRY(CheckMatrix(op, depth, columns, 2));
  GR_TRY(CheckBlocks(4, block));
  GR_REQUIRE(format == 0 || format == 1, "quant_type is {}, and must be 0 or 1", format);
  op.Ignore("training_mode");
  Emitter& emit = op.emit();
  const std::int64_t count = depth * columns;
  const std::int64_t blocks = CeilDiv(count, block);
  GR_ASSIGN(const ValueId codes, Rows(op, 1, "B", {CeilDiv(count, 2)}));
  GR_ASSIGN(const ValueId scales, Rows(op, 2, "absmax", {blocks, 1}));
  const ValueId spread =
      emit.Reshape(emit.Expand(emit.Unrounded(scales), {blocks, block}), {blocks * block});
  const ValueId pairs = op.Op("Gather", {emit.Constant(Bnb4Table(format == 1)), codes});
  const ValueId numbers = emit.Slice(emit.Reshape(pairs, {CeilDiv(count, 2) * 2}), 0, 0, count);
  ValueId weights =
      emit.Reshape(op.Op("Mul", {numbers, emit.Slice(spread, 0, 0, count)}), {columns, depth});
  if (op.Int("transB", 1) != 0) weights = emit.Transpose(weights, {1, 0});
  return op.Return(emit.Cast(op.Op("MatMul", {Wide(op, 0), weights}), op.dtype(0)));
}

Status GatherBlockQuantized(OpContext& op) {
  enum : std::uint8_t { kData, kIndices, kScales, kZeros };
  Emitter& emit = op.emit();
  const bool is_packed = op.dtype(kData) == DType::kUint8;
  const std::int64_t bits = op.Int("bits", 4);
  const std::int64_t block = op.Int("block_size", 128);
  GR_TRY(CheckBlocks(bits, block));
  GR_REQUIRE(
      (is_packed || op.dtype(kData) == DType::kInt4 || op.dtype(kData) == DType::kUint4) &&
          (!op.has(kZeros) || op.dtype(kZeros) == op.dtype(kData)) && IsFloat(op.dtype(kScales)),
      "the data is {}, and the scales are {}", NameOf(op.dtype(kData)), NameOf(op.dtype(kScales)));
  Dims dims = op.dims(kData).Fix();
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("gather_axis", 0), dims.size()));
  GR_ASSIGN(const std::int64_t along, NormalizeAxis(op.Int("quantize_axis", 1), dims.size()));
  const std::int64_t last = std::ssize(dims) - 1;
  GR_REQUIRE(!is_packed || bits == 8 || axis < last, "it cannot gather along the packed axis");
  if (is_packed) dims.back() *= 8 / bits;
  Dims blocked = dims;
  blocked[along] = CeilDiv(dims[along], block);
  Dims stored = blocked;
  if (is_packed) stored.back() = CeilDiv(stored.back() * bits, 8);
  // The scales of a matmul's weights serve as they are.
  GR_REQUIRE(ElementCount(op.dims(kScales)) == ElementCount(blocked) &&
                 (!op.has(kZeros) || ElementCount(op.dims(kZeros)) == ElementCount(stored)),
             "the scales are {} and the zero points {}, and blocks of {} in {} need {}",
             ToString(op.dims(kScales)), ToString(op.dims(kZeros)), block, ToString(dims),
             ToString(blocked));

  const ValueId indices = emit.Cast(op.in(kIndices), DType::kInt64);
  const auto rows = [&](ValueId x, ValueId at) {
    return op.Op("Gather", {x, at}, {{"axis", axis}});
  };
  const auto codes = [&](ValueId x, std::int64_t length) {
    if (!is_packed || bits == 8 || !emit.status().ok()) return Converted(emit, x, DType::kFloat32);
    return emit.Slice(Unpacked(emit, x, bits, DType::kFloat32), emit.dims(x).size() - 1, 0, length);
  };
  const ValueId block_rows =
      axis == along ? op.Op("Div", {op.Op("Mod", {indices, IntegerScalar(op, dims[axis])}),
                                    IntegerScalar(op, block)})
                    : indices;
  const auto spread = [&](ValueId x) {
    if (axis == along) return x;
    const std::int64_t moved = along < axis ? along : along + std::ssize(op.dims(kIndices)) - 1;
    return op.Op("Gather", {x, BlockNumbers(op, dims[along], block)}, {{"axis", moved}});
  };
  const ValueId zeros =
      op.has(kZeros)
          ? spread(codes(rows(emit.Reshape(op.in(kZeros), stored), block_rows), blocked.back()))
          : emit.Scalar(is_packed ? 1 << (bits - 1) : 0, DType::kFloat32);
  const ValueId scales = spread(rows(emit.Reshape(op.in(kScales), blocked), block_rows));
  const ValueId centered = op.Op("Sub", {codes(rows(op.in(kData), indices), dims.back()), zeros});
  return op.Return(
      emit.Cast(op.Op("Mul", {centered, emit.Cast(scales, DType::kFloat32)}), op.dtype(kScales)));
}

}  // namespace
}  // namespace microsoft

std::vector<OpDef> BlockQuantizedOps() {
  return {
      {MicrosoftOpName("MatMulNBits"), 3, 6,
       [](OpContext& op) { return microsoft::MatMulNBits(op, /*is_gradient=*/false); }},
      {OwnOpName("MatMulNBitsGrad"), 3, 4,
       [](OpContext& op) { return microsoft::MatMulNBits(op, /*is_gradient=*/true); }},
      {MicrosoftOpName("MatMulBnb4"), 3, 3, microsoft::MatMulBnb4},
      {MicrosoftOpName("GatherBlockQuantized"), 3, 4, microsoft::GatherBlockQuantized},
  };
}

}  // namespace greenroom
