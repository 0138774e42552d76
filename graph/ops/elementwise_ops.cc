// Ops that compute each element on its own. Their arithmetic is in elementwise_math.h.

#include <cmath>
#include <limits>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/tabular_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

enum class Takes : std::uint8_t { kAnything, kNumbers, kFloats, kIntegers, kBooleans };

Status CheckOperands(const OpContext& op, Takes takes) {
  const DType dtype = op.dtype(0);
  const bool accepted[] = {true, dtype != DType::kBool, IsFloat(dtype), IsInteger(dtype),
                           dtype == DType::kBool};
  GR_REQUIRE(accepted[static_cast<size_t>(takes)], "it does not take {} input", NameOf(dtype));
  return op.RequireSameType();
}

Status Apply(OpContext& op, Instruction instruction, Takes takes, bool compares = false) {
  GR_TRY(CheckOperands(op, takes));
  const DType output = compares ? DType::kBool : op.dtype(0);
  return op.Return(op.emit().Elementwise(instruction, op.inputs(), output));
}

// An op that is one opcode, under that opcode's name.
OpDef Plain(Opcode opcode, Takes takes, bool compares = false) {
  return {std::string(NameOf(opcode)), OperandCount(opcode), OperandCount(opcode),
          [=](OpContext& op) { return Apply(op, {opcode}, takes, compares); }};
}

OpDef Variadic(std::string name, Opcode opcode, bool averages = false) {
  const auto lower = [=](OpContext& op) {
    GR_TRY(CheckOperands(op, Takes::kNumbers));
    Emitter& emit = op.emit();
    const size_t count = op.inputs().size();
    const bool rounds_between = opcode == Opcode::kAdd && (averages || count > 2);
    const auto in = [&](size_t i) { return rounds_between ? emit.Unrounded(op.in(i)) : op.in(i); };
    ValueId result = in(0);
    const DType dtype = emit.dtype(result);
    for (size_t i = 1; i < count; ++i) result = emit.Elementwise({opcode}, {result, in(i)}, dtype);
    if (averages) result = op.Op("Div", {result, emit.Scalar(static_cast<double>(count), dtype)});
    return op.Return(emit.Cast(result, op.dtype(0)));
  };
  return {std::move(name), 1, OpDef::kMany, lower};
}

std::optional<double> ConstantScalar(const OpContext& op, size_t i) {
  const Tensor* const data = op.emit().constant(op.in(i));
  if (data == nullptr || data->size() != 1 || data->dims().size() > op.dims(0).size()) return {};
  return data->ToDoubles()[0];
}

Status Pow(OpContext& op) {
  GR_REQUIRE(op.dtype(0) != DType::kBool && op.dtype(1) != DType::kBool, "it takes numbers");
  Emitter& emit = op.emit();
  const ValueId x = op.in(0);
  if (op.dtype(0) == ComputeTypeFor(op.dtype(0))) {
    const std::optional<double> exponent = ConstantScalar(op, 1);
    if (exponent == 2) return op.Return(op.Op("Mul", {x, x}));
    if (exponent == 3) return op.Return(op.Op("Mul", {op.Op("Mul", {x, x}), x}));
  }
  DType exponent_type = op.dtype(0) == op.dtype(1) ? op.dtype(1) : DType::kFloat64;
  if (IsInteger(op.dtype(0)) && IsInteger(op.dtype(1))) exponent_type = op.dtype(1);
  return op.Return(
      emit.Elementwise({Opcode::kPow}, {x, emit.Cast(op.in(1), exponent_type)}, op.dtype(0)));
}

Status Mod(OpContext& op) {
  if (op.Int("fmod", 0) != 0) return Apply(op, {Opcode::kTruncatedMod}, Takes::kNumbers);
  if (!IsFloat(op.dtype(0))) return Apply(op, {Opcode::kFlooredMod}, Takes::kIntegers);
  // Since opset 28. The result has the sign of the divisor, even if it is zero.
  const ValueId y = op.in(1);
  const ValueId zero = op.emit().Scalar(0, op.dtype(0));
  const ValueId rest = op.Op("Mod", op.inputs(), {{"fmod", 1}});
  const ValueId differs = op.Op("Xor", {op.Op("Less", {rest, zero}), op.Op("Less", {y, zero})});
  const ValueId moved = op.Op("Where", {differs, op.Op("Add", {rest, y}), rest});
  const ValueId signed_zero = op.Op("Mul", {zero, op.Op("Sign", {y})});
  return op.Return(op.Op("Where", {op.Op("Equal", {rest, zero}), signed_zero, moved}));
}

Status Clip(OpContext& op) {
  GR_TRY(CheckOperands(op, Takes::kNumbers));
  Emitter& emit = op.emit();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  ValueId bounds[] = {op.in(1), op.in(2)};
  std::optional<double> known[] = {-kInfinity, kInfinity};
  for (size_t i = 0; i < 2; ++i) {
    if (op.has(i + 1)) {
      known[i] = ConstantScalar(op, i + 1);
    } else if (const auto attribute = op.Find<float>(i == 0 ? "min" : "max")) {
      known[i] = attribute;
      bounds[i] = emit.Scalar(*attribute, op.dtype(0));
    }
  }
  if (ComputeTypeFor(op.dtype(0)) == DType::kFloat32 && known[0] && known[1] &&
      *known[0] <= *known[1]) {
    const Instruction clip{.opcode = Opcode::kClip,
                           .alpha = static_cast<float>(*known[0]),
                           .beta = static_cast<float>(*known[1])};
    return op.Return(emit.Elementwise(clip, {op.in(0)}, op.dtype(0)));
  }
  const ValueId raised = bounds[0].valid() ? op.Op("Max", {op.in(0), bounds[0]}) : op.in(0);
  return op.Return(bounds[1].valid() ? op.Op("Min", {raised, bounds[1]}) : raised);
}

// The inputs, each expanded to the shape that they broadcast to.
std::vector<ValueId> BroadcastInputs(OpContext& op) {
  std::vector<ValueId> inputs = op.inputs();
  for (ValueId& input : inputs) {
    for (const ValueId other : op.inputs())
      input = op.Op("Expand", {input, op.Op("Shape", {other})});
  }
  return inputs;
}

Status Equal(OpContext& op) {
  if (op.dtype(0) != DType::kString)
    return Apply(op, {Opcode::kEqual}, Takes::kAnything, /*compares=*/true);
  GR_TRY(op.RequireSameType());
  const std::vector<ValueId> sides = BroadcastInputs(op);
  return op.Return(op.emit().Kernel(kernel_op::kStringEqual, sides, {},
                                    {DType::kBool, op.emit().dims(sides[0])}));
}

Status ChooseStrings(OpContext& op) {
  std::vector<ValueId> rows = BroadcastInputs(op);
  const ValueId first_axis = op.emit().Constant(Tensor::From({1}, Dims{0}));
  for (ValueId& row : rows) row = op.Op("Unsqueeze", {row, first_axis});
  const ValueId both = op.Op("Concat", {rows[2], rows[1]}, {{"axis", 0}});
  const ValueId chosen = op.Op("GatherElements", {both, op.emit().Cast(rows[0], DType::kInt64)});
  return op.Return(op.Op("Squeeze", {chosen, first_axis}));
}

Status Where(OpContext& op) {
  GR_REQUIRE(op.dtype(0) == DType::kBool, "the condition is {}, not bool", NameOf(op.dtype(0)));
  GR_TRY(op.RequireSameType(1));
  if (op.dtype(1) == DType::kString) return ChooseStrings(op);
  return op.Return(op.emit().Elementwise({Opcode::kWhere}, op.inputs(), op.dtype(1)));
}

Status Gelu(OpContext& op, Opcode exact, Opcode with_tanh) {
  const std::string approximate = op.String("approximate", "none");
  GR_REQUIRE(approximate == "none" || approximate == "tanh", "approximate is {}",
             Quoted(approximate));
  return Apply(op, {approximate == "tanh" ? with_tanh : exact}, Takes::kFloats);
}

Status LeakyRelu(OpContext& op) {
  return Apply(op, {.opcode = Opcode::kLeakyRelu, .alpha = op.Float("alpha", 0.01F)},
               Takes::kFloats);
}

Status HardSigmoid(OpContext& op) {
  return Apply(op, {Opcode::kHardSigmoid, {0}, op.Float("alpha", 0.2F), op.Float("beta", 0.5F)},
               Takes::kFloats);
}

Status Erf(OpContext& op) {
  if (op.opset() >= 13 || !IsInteger(op.dtype(0))) return Apply(op, {Opcode::kErf}, Takes::kFloats);
  return op.Return(op.emit().Cast(op.Op("Erf", {AsWideFloat(op, op.in(0))}), op.dtype(0)));
}

// ONNX's function body negates lambd in the input's type, which may be unsigned.
Status Shrink(OpContext& op) {
  GR_TRY(CheckOperands(op, Takes::kNumbers));
  Emitter& emit = op.emit();
  const ValueId x = AsWideFloat(op, op.in(0));
  const auto number = [&](float value) { return emit.Scalar(value, emit.dtype(x)); };
  const float limit = op.Float("lambd", 0.5F);
  const ValueId bias = number(op.Float("bias", 0));
  const ValueId upper =
      op.Op("Where", {op.Op("Greater", {x, number(limit)}), op.Op("Sub", {x, bias}), number(0)});
  const ValueId y =
      op.Op("Where", {op.Op("Less", {x, number(-limit)}), op.Op("Add", {x, bias}), upper});
  return op.Return(emit.Cast(y, op.dtype(0)));
}

// ONNX's function body turns a scalar into a vector.
Status Celu(OpContext& op) {
  GR_TRY(op.RequireFloat());
  Emitter& emit = op.emit();
  const ValueId x = AsWideFloat(op, op.in(0));
  const ValueId alpha = emit.Scalar(op.Float("alpha", 1), emit.dtype(x));
  const ValueId curve =
      op.Op("Mul", {op.Op(OwnOpName("Expm1"), {op.Op("Div", {x, alpha})}), alpha});
  const ValueId y = op.Op("Where", {op.Op("Less", {x, emit.Scalar(0, emit.dtype(x))}), curve, x});
  return op.Return(emit.Cast(y, op.dtype(0)));
}

Status IsInf(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const auto equals = [&](std::string_view attribute, double infinity) {
    const double sought = op.Int(attribute, 1) != 0 ? infinity : std::nan("");
    return op.Op("Equal", {op.in(0), op.emit().Scalar(sought, op.dtype(0))});
  };
  return op.Return(
      op.Op("Or", {equals("detect_negative", -HUGE_VAL), equals("detect_positive", HUGE_VAL)}));
}

Status Assign(OpContext& op) {
  GR_REQUIRE(op.type(0) == op.type(1), "the variable is {} and the new value is {}",
             op.type(0).ToString(), op.type(1).ToString());
  return op.Return(op.emit().Assign(op.in(0), op.in(1)));
}

}  // namespace

std::vector<OpDef> ElementwiseOps() {
  using enum Opcode;
  std::vector<OpDef> defs = {
      {"Equal", 2, 2, Equal},
      Plain(kIsNaN, Takes::kFloats, /*compares=*/true),
      Variadic("Max", kMax),
      Variadic("Min", kMin),
      Variadic("Sum", kAdd),
      Variadic("Mean", kAdd, /*averages=*/true),
      {"Pow", 2, 2, Pow},
      {"Mod", 2, 2, Mod},
      {"Clip", 1, 3, Clip},
      {"Where", 3, 3, Where},
      {"Gelu", 1, 1, [](OpContext& op) { return Gelu(op, kGelu, kGeluTanh); }},
      {"ai.greenroom.GeluGrad", 2, 2,
       [](OpContext& op) { return Gelu(op, kGeluGrad, kGeluTanhGrad); }},
      {"LeakyRelu", 1, 1, LeakyRelu},
      {"HardSigmoid", 1, 1, HardSigmoid},
      {"Erf", 1, 1, Erf},
      {"Shrink", 1, 1, Shrink},
      {"Celu", 1, 1, Celu},
      {"IsInf", 1, 1, IsInf},
      {"ai.greenroom.Assign", 2, 2, Assign},
  };
  for (const Opcode opcode : {kAdd, kSub, kMul, kDiv, kNeg, kAbs, kSign, kRelu, kPRelu}) {
    defs.push_back(Plain(opcode, Takes::kNumbers));
  }
  for (const Opcode opcode : {kLess, kLessOrEqual, kGreater, kGreaterOrEqual}) {
    defs.push_back(Plain(opcode, Takes::kNumbers, /*compares=*/true));
  }
  for (const Opcode opcode : {kNot, kAnd, kOr, kXor}) {
    defs.push_back(Plain(opcode, Takes::kBooleans));
  }
  for (const Opcode opcode : {kBitwiseAnd, kBitwiseOr, kBitwiseXor, kBitwiseNot}) {
    defs.push_back(Plain(opcode, Takes::kIntegers));
  }
  for (const Opcode opcode :
       {kReciprocal, kSqrt,     kExp, kLog,  kTanh, kSin,  kCos,  kFloor, kCeil,  kRound, kSigmoid,
        kHardSwish,  kSoftplus, kTan, kAsin, kAcos, kAtan, kSinh, kCosh,  kAsinh, kAcosh, kAtanh}) {
    defs.push_back(Plain(opcode, Takes::kFloats));
  }
  for (const Opcode opcode : {kLog1p, kExpm1, kErfc, kTrunc, kAtan2, kReluGrad}) {
    defs.push_back(Plain(opcode, Takes::kFloats));
    defs.back().name = OwnOpName(NameOf(opcode));
  }
  return defs;
}

}  // namespace greenroom
