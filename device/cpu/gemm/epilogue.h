#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "device/cpu/elementwise/element_functions.h"
#include "device/kernel.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cpu {

// A matmul's epilogue, in the elementwise kernel's own arithmetic. Its operands lie as the output
// does. Immutable.
template <class T>
class Epilogue {
 public:
  static bool Supports(const Node& node) {
    return std::ranges::count(Epilogue(node).functions_, nullptr) == 0;
  }

  // The kernel itself applies the first `skipped` instructions.
  explicit Epilogue(const Node& node, size_t skipped = 0) : expression_(node.expression) {
    expression_.code.erase(expression_.code.begin(), expression_.code.begin() + skipped);
    for (const Instruction& instruction : expression_.code) {
      functions_.push_back(FindElementFunction<T>(instruction.opcode));
    }
  }

  bool empty() const { return functions_.empty(); }

  // Takes `count` elements of the matmul from `chain`, which it overwrites, to the output from
  // position `at` on. `chain` may be that part of the output.
  void Apply(const LaunchArgs& args, T* chain, std::int64_t at, std::int64_t count) const {
    for (size_t i = 0; i < functions_.size(); ++i) {
      const Instruction& instruction = expression_.code[i];
      const auto operand = [&](size_t position) -> const T* {
        const size_t r = instruction.operands[position];
        if (r == 0 || r >= expression_.inputs) return chain;
        return args.in<T>(kernel_op::kFirstEpilogueInput + r - 1) + at;
      };
      functions_[i](operand(0), operand(1), operand(2),
                    i + 1 == functions_.size() ? args.out<T>() + at : chain, count,
                    instruction.alpha, instruction.beta);
    }
  }

 private:
  Expression expression_;
  std::vector<ElementFunction<T>> functions_;
};

}  // namespace greenroom::cpu
