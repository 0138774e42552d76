#include "graph/passes/patterns.h"

#include <cmath>

#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {

const Node* Patterns::Producer(ValueId value, std::string_view op) const {
  if (!producers_[value].valid()) return nullptr;
  const Node& node = graph_.nodes[producers_[value]];
  return node.op == op && node.in_place == 0 && node.after.empty() ? &node : nullptr;
}

const Node* Patterns::Producer(ValueId value, Opcode opcode) const {
  const Node* const node = Producer(value, kernel_op::kElementwise);
  if (node == nullptr || node->expression.code.size() != 1) return nullptr;
  const Instruction& instruction = node->expression.code[0];
  if (instruction.opcode != opcode || node->inputs.size() != OperandCount(opcode)) return nullptr;
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    if (instruction.operands[i] != i) return nullptr;
  }
  return node;
}

std::optional<double> Patterns::Scalar(ValueId value) const {
  const Tensor* const data = graph_.constant(value);
  if (data == nullptr || !IsFloat(data->dtype()) || data->size() == 0) return std::nullopt;
  const Layout& layout = data->layout();
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.dims[axis] > 1 && layout.strides[axis] != 0) return std::nullopt;
  }
  if (data->dtype() == DType::kFloat32) return *data->data<float>();
  return data->View({{}, {}, layout.offset}).ToDoubles()[0];
}

std::optional<Patterns::WithScalar> Patterns::SplitScalar(ValueId value, Opcode opcode) const {
  const Node* const node = Producer(value, opcode);
  for (size_t i = 0; node != nullptr && i < (opcode == Opcode::kDiv ? 1 : 2); ++i) {
    const std::optional<double> scalar = Scalar(node->inputs[1 - i]);
    if (scalar && graph_.SameType(node->inputs[i], value)) {
      return WithScalar{node->inputs[i], *scalar};
    }
  }
  return std::nullopt;
}

std::optional<Patterns::WithScalar> Patterns::SplitFactor(ValueId value) const {
  std::optional<WithScalar> split = SplitScalar(value, Opcode::kDiv);
  if (split) {
    split->scalar = 1 / split->scalar;
  } else {
    split = SplitScalar(value, Opcode::kMul);
  }
  return split && std::isnormal(split->scalar) ? split : std::nullopt;
}

}  // namespace greenroom
