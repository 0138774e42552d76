// Linear quantisation and its inverse: per tensor, per axis, or in blocks along an axis.

#include <algorithm>
#include <cstdint>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/quantized_ops.h"
#include "graph/ops/conversions.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

// A node's inputs, in shapes that broadcast.
struct Operands {
  ValueId x;
  ValueId scale;
  ValueId zero_point;
};

Result<Operands> InBlocks(OpContext& op, size_t axis, std::int64_t block) {
  const Shape dims = op.dims(0);
  const std::int64_t length = dims[axis].Fix();
  const std::int64_t blocks = length / block + (length % block != 0 ? 1 : 0);
  const auto with = [&](const Shape& middle) {
    return Concatenated(Concatenated(DimsBetween(dims, 0, axis), middle),
                        DimsBetween(dims, axis + 1));
  };
  GR_REQUIRE(op.dims(1) == with({blocks}),
             "the scale is {}, and blocks of {} along axis {} of {} need {}", ToString(op.dims(1)),
             block, axis, ToString(dims), ToString(with({blocks})));
  block = std::min(block, length);
  Emitter& emit = op.emit();
  const bool even = blocks * block == length;
  const auto spread = [&](size_t i) {
    if (!op.has(i)) return ValueId();
    const ValueId column = emit.Reshape(op.in(i), with({blocks, 1}));
    if (even) return column;
    const ValueId repeated = emit.Expand(column, with({blocks, block}));
    return emit.Slice(emit.Reshape(repeated, with({blocks * block})), axis, 0, length);
  };
  return Operands{even ? emit.Reshape(op.in(0), with({blocks, block})) : op.in(0), spread(1),
                  spread(2)};
}

Result<Operands> ReadOperands(OpContext& op) {
  const std::int64_t written_axis = op.Int("axis", 1);
  const std::int64_t block = op.Int("block_size", 0);
  GR_REQUIRE(block >= 0, "block_size is {}", block);
  const Shape dims = op.dims(0);
  const bool per_tensor = ElementCount(op.dims(1)) == 1;
  GR_REQUIRE(!op.has(2) || (per_tensor ? ElementCount(op.dims(2)) == 1 : op.dims(2) == op.dims(1)),
             "the scale is {} and the zero point is {}", ToString(op.dims(1)),
             ToString(op.dims(2)));
  Shape shape;
  if (!per_tensor) {
    GR_ASSIGN(const std::int64_t axis, NormalizeAxis(written_axis, dims.size()));
    if (block > 0) return InBlocks(op, axis, block);
    GR_REQUIRE(op.dims(1) == Shape{dims[axis]}, "the scale is {} for axis {} of {}",
               ToString(op.dims(1)), axis, ToString(dims));
    shape.assign(dims.size() - axis, 1);
    shape[0] = dims[axis];
  }
  Emitter& emit = op.emit();
  return Operands{op.in(0), emit.Reshape(op.in(1), shape),
                  op.has(2) ? emit.Reshape(op.in(2), shape) : ValueId()};
}

Result<DType> OptionalType(OpContext& op, std::string_view name, DType otherwise) {
  const std::int64_t number = op.Int(name, 0);
  return number == 0 ? otherwise : ElementType(number);
}

bool IsQuantized(DType dtype) {
  return IsStorageType(dtype) ? dtype != DType::kFloat8E8M0
                              : IsInteger(dtype) && SizeOf(dtype) <= 2;
}

// The float type in which a scale applies, unless the node names one.
Result<DType> PrecisionOfScale(DType scale) {
  if (scale == DType::kFloat8E8M0) return DType::kFloat32;
  if (scale == DType::kInt32) return DType::kFloat64;
  GR_REQUIRE(IsFloat(scale), "the scale is {}", NameOf(scale));
  return scale;
}

Status QuantizeLinear(OpContext& op) {
  GR_REQUIRE(IsFloat(op.dtype(0)) || op.dtype(0) == DType::kInt32, "it does not take {} input",
             NameOf(op.dtype(0)));
  GR_ASSIGN(const DType output,
            OptionalType(op, "output_dtype", op.has(2) ? op.dtype(2) : DType::kUint8));
  GR_REQUIRE(IsQuantized(output), "it does not quantise to {}", NameOf(output));
  GR_REQUIRE(!op.has(2) || op.dtype(2) == output, "output_dtype is {} and the zero point is {}",
             NameOf(output), NameOf(op.dtype(2)));
  GR_ASSIGN(const DType usual, PrecisionOfScale(op.dtype(1)));
  GR_ASSIGN(const DType precision, OptionalType(op, "precision", usual));
  GR_REQUIRE(IsFloat(precision), "precision is {}", NameOf(precision));
  const Encoding encoding{.saturate = op.Int("saturate", 1) != 0};
  GR_ASSIGN(const Operands in, ReadOperands(op));

  Emitter& emit = op.emit();
  const ValueId x = emit.Cast(in.x, precision);
  const ValueId scale = Converted(emit, in.scale, precision);
  // A quotient of 16 bits has to round to them first.
  const ValueId y =
      SizeOf(precision) == 2
          ? Quantized(emit, {}, {op.Op("Div", {x, scale})}, in.zero_point, DType::kFloat32, output,
                      encoding)
          : Quantized(emit, {Opcode::kDiv}, {x, scale}, in.zero_point, precision, output, encoding);
  return op.Return(emit.Reshape(y, op.dims(0)));
}

Status DequantizeLinear(OpContext& op) {
  GR_REQUIRE(IsQuantized(op.dtype(0)) || op.dtype(0) == DType::kInt32, "it does not take {} input",
             NameOf(op.dtype(0)));
  GR_REQUIRE(!op.has(2) || op.dtype(2) == op.dtype(0), "the input is {} and the zero point is {}",
             NameOf(op.dtype(0)), NameOf(op.dtype(2)));
  GR_ASSIGN(const DType usual, PrecisionOfScale(op.dtype(1)));
  GR_ASSIGN(const DType output, OptionalType(op, "output_dtype", usual));
  GR_REQUIRE(IsFloat(output) && output != DType::kFloat64,
             "it does not dequantise to {}, with a scale of {}", NameOf(output),
             NameOf(op.dtype(1)));
  GR_ASSIGN(const Operands in, ReadOperands(op));
  Emitter& emit = op.emit();
  return op.Return(
      emit.Reshape(Dequantized(emit, in.x, in.zero_point, in.scale, output), op.dims(0)));
}

bool HasElements(const Shape& dims) {
  return std::ranges::all_of(dims, [](Dim dim) { return dim != 0; });
}

// ONNX's function body divides by zero if the input is all zeros.
Status DynamicQuantizeLinear(OpContext& op) {
  GR_REQUIRE(op.dtype(0) == DType::kFloat32, "it takes float32, not {}", NameOf(op.dtype(0)));
  Emitter& emit = op.emit();
  if (emit.target().has_quantized_kernels && HasElements(op.dims(0))) {
    return op.Return(
        emit.Kernels(kernel_op::kDynamicQuantize, {op.in(0)}, {},
                     {{DType::kUint8, op.dims(0)}, {DType::kFloat32, {}}, {DType::kUint8, {}}}));
  }
  const auto number = [&](double value) { return emit.Scalar(value, DType::kFloat32); };
  const auto extreme = [&](std::string_view reduction, std::string_view with_zero) {
    return op.Op(with_zero, {op.Op(reduction, {op.in(0)}, {{"keepdims", 0}}), number(0)});
  };
  const ValueId lowest = extreme("ReduceMin", "Min");
  const ValueId range = op.Op("Sub", {extreme("ReduceMax", "Max"), lowest});
  const ValueId scale = op.Op(
      "Where", {op.Op("Equal", {range, number(0)}), number(1), op.Op("Div", {range, number(255)})});
  const ValueId zero_point = op.Op("QuantizeLinear", {op.Op("Neg", {lowest}), scale});
  return op.Return({op.Op("QuantizeLinear", {op.in(0), scale, zero_point}), scale, zero_point});
}

}  // namespace

std::vector<OpDef> QuantizeOps() {
  return {
      {"QuantizeLinear", 2, 3, QuantizeLinear},
      {"DequantizeLinear", 2, 3, DequantizeLinear},
      {MicrosoftOpName("QuantizeLinear"), 2, 3, QuantizeLinear},
      {MicrosoftOpName("DequantizeLinear"), 2, 3, DequantizeLinear},
      {"DynamicQuantizeLinear", 1, 1, DynamicQuantizeLinear},
  };
}

}  // namespace greenroom
