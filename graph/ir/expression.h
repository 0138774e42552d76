#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/kernel_ops/elementwise_math.h"
#include "graph/tensor/dtype.h"

namespace greenroom {

std::string_view NameOf(Opcode opcode);
size_t OperandCount(Opcode opcode);

struct Instruction {
  Opcode opcode = Opcode::kIdentity;
  std::array<std::uint8_t, 3> operands = {0, 1, 2};  // Registers.
  float alpha = 0;
  float beta = 0;
};

// A straight-line program that runs once for each element. Registers 0 to inputs - 1 hold the
// inputs, converted to `compute`; each instruction fills the next register; the last one is the
// result.
struct Expression {
  static constexpr size_t kMaxRegisters = 32;

  DType compute = DType::kFloat32;  // float32, float64, int64 or uint64.
  size_t inputs = 0;
  std::vector<Instruction> code;

  size_t registers() const { return inputs + code.size(); }
  // Such an instruction fails its kernel if an element of its second operand is 0.
  bool DividesIntegers(const Instruction& instruction) const {
    return (compute == DType::kInt64 || compute == DType::kUint64) &&
           (instruction.opcode == Opcode::kDiv || instruction.opcode == Opcode::kTruncatedMod ||
            instruction.opcode == Opcode::kFlooredMod);
  }
  std::string ToString() const;  // "Mul+Add+Relu"
};

}  // namespace greenroom
