#include "device/cuda/kernels/slot_program.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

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

std::span<const std::uint8_t> OperandsOf(const Instruction& instruction) {
  return std::span(instruction.operands).first(OperandCount(instruction.opcode));
}

// For each register, the register that its last reader fills; 0 if it has no reader.
std::vector<size_t> LastReaders(const Expression& expression) {
  std::vector<size_t> last(expression.registers());
  for (size_t i = 0; i < expression.code.size(); ++i) {
    for (const std::uint8_t read : OperandsOf(expression.code[i]))
      last[read] = expression.inputs + i;
  }
  return last;
}

}  // namespace

std::optional<SlotProgram> SlotProgram::From(const Expression& expression) {
  if (expression.code.size() > Expression::kMaxRegisters) return std::nullopt;
  const std::vector<size_t> last_reader = LastReaders(expression);
  std::vector<std::uint8_t> slot_of(expression.registers(), kLatest);
  std::array<size_t, kSlots> busy_until{};
  // A step reads its operands before it writes, so it may take the slot of one.
  const auto give_slot = [&](size_t value) {
    const size_t now = value < expression.inputs ? 0 : value;
    const auto free = std::ranges::find_if(busy_until, [&](size_t until) { return until <= now; });
    if (free == busy_until.end()) return false;
    *free = last_reader[value];
    slot_of[value] = static_cast<std::uint8_t>(free - busy_until.begin());
    return true;
  };

  SlotProgram program;
  for (size_t input = 0; input < expression.inputs; ++input) {
    if (last_reader[input] == 0) continue;
    if (!give_slot(input)) return std::nullopt;
    program.inputs.push_back(input);
  }
  for (const Instruction& instruction : expression.code) {
    if (!HasMeaning(instruction.opcode, expression.compute)) return std::nullopt;
    const size_t result = expression.inputs + program.steps.size();
    if (last_reader[result] > result + 1 && !give_slot(result)) return std::nullopt;
    ElementwiseStep step{instruction.opcode,
                         {kLatest, kLatest, kLatest},
                         slot_of[result],
                         instruction.alpha,
                         instruction.beta};
    std::ranges::transform(OperandsOf(instruction), step.operands, [&](size_t read) {
      return read >= expression.inputs && read + 1 == result ? kLatest : slot_of[read];
    });
    program.steps.push_back(step);
  }
  return program;
}

}  // namespace greenroom::cuda
