// ONNX Runtime's ops on tensors of 8-bit integers. Each dequantises, computes and quantises, which
// fusion makes one kernel of.

#include <algorithm>

#include "graph/ops/conversions.h"
#include "graph/ops/families.h"
#include "graph/ops/microsoft/parts.h"

namespace greenroom {
namespace microsoft {
namespace {

// Input `i`, whose scale and zero point follow it.
ValueId ToFloat(OpContext& op, size_t i) {
  return op.Op("DequantizeLinear", {op.in(i), op.in(i + 1), op.in(i + 2)});
}

// With input `scale` and the zero point after it, and the type of input `like`.
ValueId ToBytes(OpContext& op, ValueId y, size_t scale, size_t like) {
  return op.Op("QuantizeLinear", {y, op.in(scale), op.in(scale + 1)},
               {{"output_dtype", static_cast<std::int64_t>(op.dtype(like))}});
}

// `inner`, on an input and to a result that may have their channels last.
ValueId WithChannels(OpContext& op, ValueId x, FunctionRef<ValueId(ValueId)> inner,
                     std::int64_t last = 0) {
  Emitter& emit = op.emit();
  Dims order = AllAxes(emit.dims(x).size());
  if (op.Int("channels_last", last) == 0 || order.size() < 3) return inner(x);
  Dims back = order;
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return emit.Transpose(inner(emit.Transpose(x, order)), back);
}

OpDef Unary(const char* name) {
  return {MicrosoftOpName(std::string("QLinear") + name), 2, 5, [name](OpContext& op) {
            const ValueId y = WithChannels(op, ToFloat(op, 0), [&](ValueId x) {
              return op.Op(name, {x}, AttributesBut(op, {"channels_last"}));
            });
            return op.Return(ToBytes(op, y, 3, 0));
          }};
}

OpDef Binary(const char* name) {
  return {MicrosoftOpName(std::string("QLinear") + name), 2, 8, [name](OpContext& op) {
            return op.Return(ToBytes(op, op.Op(name, {ToFloat(op, 0), ToFloat(op, 3)}), 6, 0));
          }};
}

Status Softmax(OpContext& op) {
  const std::shared_ptr<const OpDef> def = FindOp("Softmax");
  const int opset = op.Int("opset", kNewestOpset) < 13 ? 12 : kNewestOpset;
  GR_ASSIGN(const std::vector<ValueId> y,
            op.Call({def.get(), opset, {ToFloat(op, 0)}, {{"axis", op.Int("axis", -1)}}}));
  return op.Return(ToBytes(op, y[0], 3, 0));
}

Status Where(OpContext& op) {
  return op.Return(ToBytes(op, op.Op("Where", {op.in(0), ToFloat(op, 1), ToFloat(op, 4)}), 7, 1));
}

Status Concat(OpContext& op) {
  GR_REQUIRE(op.inputs().size() % 3 == 2, "each input needs a scale and a zero point");
  std::vector<ValueId> parts;
  for (size_t i = 2; i < op.inputs().size(); i += 3)
    parts.push_back(ToBytes(op, ToFloat(op, i), 0, 2));
  return op.Return(op.Op("Concat", parts, op.ReadAllAttributes()));
}

Status Conv(OpContext& op) {
  return op.Return(WithChannels(op, op.in(0), [&](ValueId x) {
    std::vector<ValueId> inputs = op.inputs();
    inputs[0] = x;
    return op.Op("QLinearConv", inputs, AttributesBut(op, {"channels_last"}));
  }));
}

Status NhwcMaxPool(OpContext& op) {
  const auto pool = [&](ValueId x) { return op.Op("MaxPool", {x}, op.ReadAllAttributes()); };
  return op.Return(WithChannels(op, op.in(0), pool, /*last=*/1));
}

Status Gemm(OpContext& op) {
  enum : std::uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kOffsets, kYScale, kYZero };
  GR_REQUIRE(op.dims(kA).size() == 2 && op.dims(kB).size() == 2, "it takes matrices, not {} and {}",
             ToString(op.dims(kA)), ToString(op.dims(kB)));
  Emitter& emit = op.emit();
  const auto matrix = [&](size_t i, std::string_view transposed) {
    return op.Int(transposed, 0) != 0 ? emit.Transpose(op.in(i), {1, 0}) : op.in(i);
  };
  ValueId sums = op.Op("MatMulInteger",
                       {matrix(kA, "transA"), matrix(kB, "transB"), op.in(kAZero), op.in(kBZero)});
  if (op.has(kOffsets)) sums = op.Op("Add", {sums, op.in(kOffsets)});
  const ValueId scale =
      op.Op("Mul", {Times(op, op.in(kAScale), op.Float("alpha", 1)), op.in(kBScale)});
  if (!op.has(kYScale)) return op.Return(op.Op("Mul", {emit.Cast(sums, DType::kFloat32), scale}));
  GR_REQUIRE(op.has(kYZero) && IsInteger(op.dtype(kYZero)) && SizeOf(op.dtype(kYZero)) == 1,
             "y_scale needs a zero point of 8 bits");
  return op.Return(Quantized(emit, {Opcode::kMul}, {sums, op.Op("Div", {scale, op.in(kYScale)})},
                             op.in(kYZero), DType::kFloat32, op.dtype(kYZero)));
}

Status MatMulIntegerToFloat(OpContext& op) {
  const ValueId y =
      IntegerMatMulToFloat(op, op.in(0), op.in(1), op.in(2), op.in(3), op.in(4), op.in(5));
  return op.Return(op.emit().Cast(Plus(op, y, 6), op.dtype(2)));
}

Status DynamicQuantizeMatMul(OpContext& op) {
  const std::shared_ptr<const OpDef> def = FindOp("DynamicQuantizeLinear");
  GR_ASSIGN(const std::vector<ValueId> a,
            op.Call({.def = def.get(), .inputs = {op.in(0)}, .output_count = 3}));
  return op.Return(
      Plus(op, IntegerMatMulToFloat(op, a[0], op.in(1), a[1], op.in(2), a[2], op.in(3)), 4));
}

// It computes in float32, without rounding its input and its state as ONNX Runtime does.
Status DynamicQuantizeLstm(OpContext& op) {
  constexpr size_t kFirstScale = 8;
  Emitter& emit = op.emit();
  std::vector<ValueId> inputs = op.inputs();
  inputs.resize(kFirstScale);
  for (const size_t i : {1, 2}) {
    const Shape dims = op.dims(i);
    const size_t scale = kFirstScale + 2 * (i - 1);
    const Shape given = op.dims(scale);
    GR_REQUIRE(dims.size() == 3 && op.has(scale) && op.dims(scale + 1) == given &&
                   (given == Shape{dims[0]} || given == (Shape{dims[0], dims[2]})),
               "weights of {} have scales of {} and zero points of {}", ToString(dims),
               ToString(given), ToString(op.dims(scale + 1)));
    const Shape shape = {dims[0], 1, given.size() == 2 ? dims[2] : Dim(1)};
    const ValueId weights = Dequantized(emit, op.in(i), emit.Reshape(op.in(scale + 1), shape),
                                        emit.Reshape(op.in(scale), shape), DType::kFloat32);
    inputs[i] = emit.Transpose(weights, {0, 2, 1});
  }
  const std::shared_ptr<const OpDef> def = FindOp("LSTM");
  GR_ASSIGN(std::vector<ValueId> outputs,
            op.Call({def.get(), kNewestOpset, inputs, op.ReadAllAttributes(), op.output_count()}));
  return op.Return(std::move(outputs));
}

}  // namespace
}  // namespace microsoft

std::vector<OpDef> QLinearOps() {
  using microsoft::Binary;
  using microsoft::Unary;
  return {
      Unary("Sigmoid"),
      Unary("LeakyRelu"),
      Unary("AveragePool"),
      Unary("GlobalAveragePool"),
      Binary("Add"),
      Binary("Mul"),
      {MicrosoftOpName("QLinearSoftmax"), 2, 5, microsoft::Softmax},
      {MicrosoftOpName("QLinearWhere"), 9, 9, microsoft::Where},
      {MicrosoftOpName("QLinearConcat"), 5, OpDef::kMany, microsoft::Concat},
      {MicrosoftOpName("QLinearConv"), 8, 9, microsoft::Conv},
      {MicrosoftOpName("NhwcMaxPool"), 1, 1, microsoft::NhwcMaxPool},
      {MicrosoftOpName("QGemm"), 6, 9, microsoft::Gemm},
      {MicrosoftOpName("MatMulIntegerToFloat"), 4, 7, microsoft::MatMulIntegerToFloat},
      {MicrosoftOpName("DynamicQuantizeMatMul"), 3, 5, microsoft::DynamicQuantizeMatMul},
      {MicrosoftOpName("DynamicQuantizeLSTM"), 3, 12, microsoft::DynamicQuantizeLstm},
  };
}

}  // namespace greenroom
