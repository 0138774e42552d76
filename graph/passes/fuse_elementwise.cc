#include <algorithm>
#include <utility>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

bool ComputesInFloat32(const Node& node) {
  return node.op == kernel_op::kElementwise && node.expression.compute == DType::kFloat32;
}

// `consumer`, with the instructions of `producer` in place of the input that it computes, which
// is rounded to `dtype` as before.
Node Inlined(Node producer, DType dtype, const Node& consumer) {
  if (dtype == DType::kBFloat16) {
    std::vector<Instruction>& code = producer.expression.code;
    const auto result = static_cast<std::uint8_t>(producer.expression.registers() - 1);
    if (code.back().opcode != Opcode::kIdentity) code.push_back({.operands = {result}});
    code.back().opcode = Opcode::kRoundToBFloat16;
  }
  const ValueId between = producer.outputs[0];
  Node fused = consumer;
  fused.after.insert(fused.after.end(), producer.after.begin(), producer.after.end());
  fused.inputs.clear();
  for (const Node* node : {&consumer, &std::as_const(producer)}) {
    for (const ValueId input : node->inputs) {
      if (input != between && std::ranges::count(fused.inputs, input) == 0) {
        fused.inputs.push_back(input);
      }
    }
  }
  Expression& expression = fused.expression;
  expression.inputs = fused.inputs.size();
  expression.code.clear();
  for (const Node* node : {&std::as_const(producer), &consumer}) {
    const size_t first_result = expression.registers();
    const auto renamed = [&](size_t old) -> size_t {
      if (old >= node->inputs.size()) return first_result + old - node->inputs.size();
      if (node->inputs[old] == between) return first_result - 1;
      return std::ranges::find(fused.inputs, node->inputs[old]) - fused.inputs.begin();
    };
    for (Instruction instruction : node->expression.code) {
      for (size_t i = 0; i < OperandCount(instruction.opcode); ++i) {
        instruction.operands[i] = static_cast<std::uint8_t>(renamed(instruction.operands[i]));
      }
      expression.code.push_back(instruction);
    }
  }
  return fused;
}

class Fuser {
 public:
  Fuser(Graph& graph, Supports supports)
      : graph_(graph),
        supports_(supports),
        producers_(graph.Producers()),
        uses_(graph.UseCounts()) {}

  // Inlines one of the nodes that feed `consumer`, if any qualifies.
  bool InlineOne(Node& consumer) {
    for (const ValueId input : consumer.inputs) {
      if (!producers_[input].valid()) continue;
      Node& producer = graph_.nodes[producers_[input]];
      const TensorType& type = graph_.type(input);
      // A register can round as these types do. A producer that is broadcast would run many times
      // over.
      if (!ComputesInFloat32(producer) || producer.in_place > 0 ||
          (type.dtype != DType::kFloat32 && type.dtype != DType::kBool &&
           type.dtype != DType::kBFloat16) ||
          !HasAsManyElements(input, consumer.outputs[0]) ||
          uses_[input] != std::ranges::count(consumer.inputs, input)) {
        continue;
      }
      Node fused = Inlined(producer, type.dtype, consumer);
      if (fused.expression.registers() > Expression::kMaxRegisters || !supports_(graph_, fused))
        continue;
      for (const ValueId value : producer.inputs) --uses_[value];
      for (const ValueId value : consumer.inputs) --uses_[value];
      for (const ValueId value : fused.inputs) ++uses_[value];
      producer = {};
      consumer = std::move(fused);
      return true;
    }
    return false;
  }

 private:
  bool HasAsManyElements(ValueId a, ValueId b) const {
    return graph_.SameShape(a, b) ||
           KnownEqual(ElementCount(graph_.shape(a)), ElementCount(graph_.shape(b)));
  }

  Graph& graph_;
  const Supports supports_;
  const IdVector<ValueId, NodeId> producers_;
  IdVector<ValueId, std::uint32_t> uses_;
};

}  // namespace

size_t FuseElementwise(Graph& graph, Supports supports) {
  Fuser fuser(graph, supports);
  for (Node& node : graph.nodes) {
    while (ComputesInFloat32(node) && fuser.InlineOne(node)) {
    }
  }
  return RemoveDeadCode(graph);
}

}  // namespace greenroom
