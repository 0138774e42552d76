// Ops that change the type of elements, or move their bits.

#include <string>

#include "graph/ir/op_context.h"
#include "graph/ops/conversions.h"
#include "graph/ops/families.h"
#include "graph/tensor/layout.h"

namespace greenroom {
namespace {

Status CastTo(OpContext& op, DType to) {
  Encoding encoding{.saturate = op.Int("saturate", 1) != 0};
  const std::string mode = op.String("round_mode", "up");
  GR_REQUIRE(mode == "up" || mode == "down" || mode == "nearest", "round_mode is {}", Quoted(mode));
  if (mode == "down") encoding.rounding = Encoding::Rounding::kDown;
  if (mode == "nearest") encoding.rounding = Encoding::Rounding::kNearest;
  return op.Return(Converted(op.emit(), op.in(0), to, encoding));
}

Status Cast(OpContext& op) {
  GR_ASSIGN(const DType to, ElementType(op.Int("to", 0)));
  return CastTo(op, to);
}

Status BitCast(OpContext& op) {
  GR_ASSIGN(const DType to, ElementType(op.Int("to", 0)));
  GR_REQUIRE(BitsOf(to) == BitsOf(op.dtype(0)), "{} has {} bits and {} has {}", NameOf(op.dtype(0)),
             BitsOf(op.dtype(0)), NameOf(to), BitsOf(to));
  if (to == op.dtype(0)) return op.Return(op.in(0));
  return op.Return(op.emit().Kernel(kernel_op::kBitCast, {op.in(0)},
                                    {{"order", AllAxes(op.dims(0).size())}}, {to, op.dims(0)}));
}

// A product or a quotient in uint64. There a power of two that is out of range is 0, and so is a
// quotient by 0, which shifts every bit out.
Status BitShift(OpContext& op) {
  const DType dtype = op.dtype(0);
  GR_REQUIRE(IsInteger(dtype), "it takes integers, not {}", NameOf(dtype));
  GR_TRY(op.RequireSameType());
  const std::string direction = op.String("direction", "");
  GR_REQUIRE(direction == "LEFT" || direction == "RIGHT", "direction is {}, not LEFT or RIGHT",
             Quoted(direction));
  Emitter& emit = op.emit();
  const ValueId x = op.in(0);
  const ValueId power =
      op.Op("Pow", {emit.Scalar(2, DType::kUint64), emit.Cast(op.in(1), DType::kUint64)});
  if (direction == "LEFT") return op.Return(emit.Elementwise({Opcode::kMul}, {x, power}, dtype));
  // The power wraps to 0 for a shift by 64 bits or more, which leaves nothing.
  const ValueId one = emit.Scalar(1, DType::kUint64);
  const auto divided = [&](ValueId value) {
    const ValueId quotient =
        emit.Elementwise({Opcode::kDiv}, {value, op.Op("Max", {power, one})}, dtype);
    return op.Op("Where", {op.Op("Less", {power, one}), emit.Scalar(0, dtype), quotient});
  };
  if (IsUnsigned(dtype)) return op.Return(divided(x));
  // A negative number shifts as its complement does, which brings in ones.
  const ValueId ones = op.Op("Neg", {emit.Cast(op.Op("Less", {x, emit.Scalar(0, dtype)}), dtype)});
  return op.Return(op.Op("BitwiseXor", {divided(op.Op("BitwiseXor", {x, ones})), ones}));
}

}  // namespace

std::vector<OpDef> CastOps() {
  return {
      {"Cast", 1, 1, Cast},
      {"CastLike", 2, 2, [](OpContext& op) { return CastTo(op, op.dtype(1)); }},
      {"BitCast", 1, 1, BitCast},
      {"BitShift", 2, 2, BitShift},
  };
}

}  // namespace greenroom
