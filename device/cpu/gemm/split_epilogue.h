#pragma once

#include <cmath>
#include <optional>

#include "device/cpu/gemm/epilogue.h"
#include "device/cpu/gemm/panel_loops.h"

namespace greenroom::cpu {

// A float32 epilogue, as what a kernel does while the sums are in registers, and the rest.
class SplitEpilogue {
 public:
  // With `can_add`, the kernel can add an operand before it clamps.
  SplitEpilogue(const Node& node, bool can_add)
      : adds_(can_add && !node.expression.code.empty() &&
              node.expression.code[0].opcode == Opcode::kAdd),
        clamp_(ClampAt(node.expression, adds_ ? 1 : 0)),
        rest_(node, (adds_ ? 1 : 0) + (clamp_ ? 1 : 0)) {}

  // Null, or what to add to the output from position `at` on.
  const float* addend(const LaunchArgs& args, std::int64_t at) const {
    return adds_ ? args.in<float>(kernel_op::kFirstEpilogueInput) + at : nullptr;
  }
  const Clamp* clamp() const { return clamp_ ? &*clamp_ : nullptr; }
  bool adds() const { return adds_; }

  // Applies the rest to a block of the output, which begins at position `at`.
  void Finish(const LaunchArgs& args, std::int64_t at, std::int64_t rows, std::int64_t columns,
              std::int64_t stride) const {
    if (rest_.empty()) return;
    if (columns == stride) columns *= std::exchange(rows, 1);
    constexpr std::int64_t kPiece = 2048;  // It stays in the first-level cache between steps.
    for (; rows > 0; --rows, at += stride) {
      for (std::int64_t i = 0; i < columns; i += kPiece) {
        rest_.Apply(args, args.out<float>() + at + i, at + i, std::min(kPiece, columns - i));
      }
    }
  }

 private:
  static std::optional<Clamp> ClampAt(const Expression& expression, size_t index) {
    if (index >= expression.code.size()) return std::nullopt;
    const Instruction& instruction = expression.code[index];
    if (instruction.opcode == Opcode::kRelu) return Clamp{0, HUGE_VALF};
    if (instruction.opcode == Opcode::kClip) return Clamp{instruction.alpha, instruction.beta};
    return std::nullopt;
  }

  bool adds_;
  std::optional<Clamp> clamp_;
  Epilogue<float> rest_;
};

}  // namespace greenroom::cpu
