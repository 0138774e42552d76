#include "graph/ops/conversions.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/tabular_ops.h"

namespace greenroom {
namespace {

bool IsWhole(DType dtype) { return IsInteger(IsStorageType(dtype) ? DecodedType(dtype) : dtype); }

ValueId Decoded(Emitter& emit, ValueId x) {
  const DType dtype = emit.dtype(x);
  if (!IsStorageType(dtype)) return x;
  return emit.Kernel(kernel_op::kDecode, {x}, {}, {DecodedType(dtype), emit.dims(x)});
}

bool IsLeftOutOrZero(const Emitter& emit, ValueId value) {
  const Tensor* const data = emit.constant(value);
  if (data == nullptr || !data->layout().IsDenseInSomeOrder()) return !value.valid();
  return std::ranges::all_of(data->ToDoubles(), [](double x) { return x == 0; });
}

Instruction ClipTo(DType whole) {
  const bool is_signed = !IsUnsigned(whole) && whole != DType::kUint4 && whole != DType::kUint2;
  const float codes = std::ldexp(1.0F, BitsOf(whole));
  const float lowest = is_signed ? -codes / 2 : 0;
  return {.opcode = Opcode::kClip, .alpha = lowest, .beta = lowest + codes - 1};
}

// Gives each step the result so far, at first input 0, and the next input if it takes two.
ValueId Chain(Emitter& emit, std::vector<Instruction> steps, std::vector<ValueId> inputs,
              DType output) {
  std::uint8_t result = 0;
  std::uint8_t next_input = 1;
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].operands = {result, 1, 2};
    if (OperandCount(steps[i].opcode) == 2) steps[i].operands[1] = next_input++;
    result = static_cast<std::uint8_t>(inputs.size() + i);
  }
  if (steps.empty()) return emit.Cast(inputs[0], output);
  return emit.Formula(std::move(steps), std::move(inputs), output);
}

}  // namespace

Result<DType> ElementType(std::int64_t number) {
  if (const std::optional<DType> dtype = DTypeFromOnnx(number)) return *dtype;
  return Unsupported("ONNX element type {} is not supported", number);
}

ValueId Converted(Emitter& emit, ValueId x, DType to, Encoding encoding) {
  if (emit.dtype(x) == to) return x;
  if (emit.dtype(x) == DType::kString) {
    const DType parsed = IsInteger(to) ? ComputeTypeFor(to) : DType::kFloat64;
    x = emit.Kernel(kernel_op::kParseNumber, {x}, {}, {parsed, emit.dims(x)});
  }
  x = Decoded(emit, x);
  if (!IsStorageType(to)) return emit.Cast(x, to);
  // An integer wraps by its low bits, which a float would lose.
  if (IsInteger(emit.dtype(x)) && IsWhole(to)) x = emit.Cast(x, DType::kUint8);
  const bool fits = SizeOf(emit.dtype(x)) <= 2 || emit.dtype(x) == DType::kFloat32;
  return emit.Kernel(kernel_op::kEncode, {emit.Cast(x, fits ? DType::kFloat32 : DType::kFloat64)},
                     {{"saturate", std::int64_t{encoding.saturate}},
                      {"rounding", static_cast<std::int64_t>(encoding.rounding)}},
                     {to, emit.dims(x)});
}

ValueId Dequantized(Emitter& emit, ValueId x, ValueId zero_point, ValueId scale, DType output,
                    Weights weights) {
  std::vector<Instruction> steps;
  std::vector<ValueId> inputs = {Decoded(emit, x)};
  const auto apply = [&](Opcode opcode, ValueId operand) {
    steps.push_back({opcode});
    inputs.push_back(Converted(emit, operand, DType::kFloat32));
  };
  if (!IsLeftOutOrZero(emit, zero_point)) apply(Opcode::kSub, zero_point);
  if (scale.valid()) apply(Opcode::kMul, scale);
  const bool stay_small = weights == Weights::kStaySmall && IsInteger(emit.dtype(inputs[0]));
  return emit.WithoutFoldingWeights(stay_small ? inputs[0] : ValueId(),
                                    [&] { return Chain(emit, std::move(steps), inputs, output); });
}

ValueId Quantized(Emitter& emit, const std::vector<Opcode>& steps, std::vector<ValueId> inputs,
                  ValueId zero_point, DType compute, DType output, Encoding encoding) {
  std::vector<Instruction> code;
  code.reserve(steps.size() + 3);
  for (const Opcode opcode : steps) code.push_back({opcode});
  if (IsWhole(output)) code.push_back({Opcode::kRound});
  if (!IsLeftOutOrZero(emit, zero_point)) {
    code.push_back({Opcode::kAdd});
    inputs.push_back(zero_point);
  }
  if (IsWhole(output)) code.push_back(ClipTo(output));
  inputs.back() = Converted(emit, inputs.back(), compute);
  const DType direct = IsStorageType(output) ? compute : output;
  return Converted(emit, Chain(emit, std::move(code), std::move(inputs), direct), output, encoding);
}

}  // namespace greenroom
