#include "device/cuda/kernels/chain_source.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/text.h"

namespace greenroom::cuda {
namespace {

bool HasMeaning(Opcode opcode, DType compute) {
#define GR_OPCODE(name, operands, formula) Opcode::k##name,
  constexpr std::array kForFloats = {GR_FLOAT_OPS(GR_OPCODE)};
  constexpr std::array kForIntegers = {GR_INTEGER_OPS(GR_OPCODE)};
#undef GR_OPCODE
  return IsFloat(compute) ? std::ranges::count(kForIntegers, opcode) == 0
                          : std::ranges::count(kForFloats, opcode) == 0;
}

std::string_view TypeName(DType compute) {
  if (compute == DType::kFloat32) return "float";
  if (compute == DType::kFloat64) return "double";
  return compute == DType::kInt64 ? "std::int64_t" : "std::uint64_t";
}

}  // namespace

bool CanCompile(const Expression& expression) {
  return expression.inputs <= Expression::kMaxRegisters &&
         std::ranges::all_of(expression.code, [&](const Instruction& instruction) {
           return HasMeaning(instruction.opcode, expression.compute);
         });
}

std::string ChainSource(const Expression& expression, std::span<const DType> inputs, DType output) {
  std::string source = Format(R"(using namespace greenroom;
using namespace greenroom::cuda;
extern "C" __global__ void __launch_bounds__(kBlockThreads)
Chain(const __grid_constant__ ChainParameters<{0}> p) {{
on_device::ForEachGroup<{1}>(p, [](const on_device::ChainGroup<{1}, {0}>& at) {{
)",
                              inputs.size(), TypeName(expression.compute));
  size_t next = 0;
  for (; next < inputs.size(); ++next)
    source +=
        Format("const auto r{0} = at.Read({0}, {1});\n", next, static_cast<int>(inputs[next]));
  for (const auto& [opcode, operands, alpha, beta] : expression.code) {
    const auto operand = [&](size_t i) -> int {
      return operands[i < OperandCount(opcode) ? i : 0];
    };
    source += Format("const auto r{} = at.Apply<Opcode::k{}>(r{}, r{}, r{}, {}U, {}U);\n", next++,
                     NameOf(opcode), operand(0), operand(1), operand(2),
                     std::bit_cast<std::uint32_t>(alpha), std::bit_cast<std::uint32_t>(beta));
  }
  return source + Format("at.Write({}, r{});\n}});\n}}\n", static_cast<int>(output), next - 1);
}

}  // namespace greenroom::cuda
