#include <algorithm>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"
#include "graph/passes/patterns.h"

namespace greenroom {
namespace {

// The quotient in Where(x < 0, Where(...), Atan(y / x)), or an invalid id.
ValueId SlopeUnder(const Patterns& patterns, ValueId result) {
  const Node* const half_plane = patterns.Producer(result, Opcode::kWhere);
  if (half_plane == nullptr || patterns.Producer(half_plane->inputs[1], Opcode::kWhere) == nullptr)
    return {};
  const Node* const is_left = patterns.Producer(half_plane->inputs[0], Opcode::kLess);
  const Node* const angle = patterns.Producer(half_plane->inputs[2], Opcode::kAtan);
  if (is_left == nullptr || angle == nullptr || patterns.Scalar(is_left->inputs[1]) != 0) return {};
  const Node* const slope = patterns.SoleProducer(angle->inputs[0], Opcode::kDiv);
  return slope != nullptr && slope->inputs[1] == is_left->inputs[0] ? angle->inputs[0] : ValueId();
}

}  // namespace

size_t CompleteAtan2(Graph& graph) {
  const auto is_atan = [](const Node& node) {
    return !node.expression.code.empty() && node.expression.code[0].opcode == Opcode::kAtan;
  };
  if (std::ranges::none_of(graph.nodes, is_atan)) return 0;
  const Patterns patterns(graph);
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  size_t completed = 0;
  for (const Node& node : graph.nodes) {
    const ValueId slope =
        node.op == kernel_op::kElementwise ? SlopeUnder(patterns, node.outputs[0]) : ValueId();
    if (!slope.valid()) continue;
    // With y and x in registers 0 and 1: y / x if either is not 0, and otherwise y.
    graph.nodes[producers[slope]].expression.code = {
        {Opcode::kOr, {0, 1}}, {Opcode::kDiv, {0, 1}}, {Opcode::kWhere, {2, 3, 0}}};
    ++completed;
  }
  return completed;
}

}  // namespace greenroom
