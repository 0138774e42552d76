#include "scheduler/order/order_updates.h"

#include <algorithm>
#include <optional>
#include <set>

#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom {
namespace {

// What a kernel checks: its indices, and the sizes that they must be within.
using IndexCheck = std::pair<ValueId, Dims>;

std::optional<IndexCheck> IndexCheckOf(const Graph& graph, const Node& node) {
  const std::string_view op = node.op;
  if (node.inputs.size() < 2) return std::nullopt;
  if (op == kernel_op::kGatherColumns)
    return IndexCheck{node.inputs[0], {graph.type(node.inputs[1]).dims[1]}};
  const ValueId indices = node.inputs[1];
  const Dims& data = graph.type(node.inputs[0]).dims;
  if (op == kernel_op::kGather || op == kernel_op::kGatherElements ||
      op == kernel_op::kScatterElements)
    return IndexCheck{indices, {data[node.Int("axis")]}};
  if (op == kernel_op::kEmbeddingGrad)
    return IndexCheck{indices, {graph.type(node.outputs[0]).dims[0]}};
  // A label cannot count from the end, and one value is exempt, so this equals no other check.
  if (op == kernel_op::kCrossEntropy || op == kernel_op::kCrossEntropyGrad)
    return IndexCheck{indices, {-data[1], node.Int("ignore_index")}};
  if (op != kernel_op::kGatherNd && op != kernel_op::kScatterNd) return std::nullopt;
  const auto first = data.begin() + (op == kernel_op::kGatherNd ? node.Int("batch_dims") : 0);
  return IndexCheck{indices, Dims(first, first + graph.type(indices).dims.back())};
}

bool DividesByVariable(const Graph& graph, const Node& node) {
  const Expression& expression = node.expression;
  return std::ranges::any_of(expression.code, [&](const Instruction& instruction) {
    const size_t divisor = instruction.operands[1];
    return expression.DividesIntegers(instruction) &&
           (divisor >= expression.inputs || graph.constant(node.inputs[divisor]) == nullptr);
  });
}

bool Updates(const TaskGraph& graph, const Task& task) {
  return std::ranges::any_of(task.outputs, [&](const Operand& output) {
    return graph.buffers[output.buffer].kind == Buffer::Kind::kVariable;
  });
}

}  // namespace

IdVector<NodeId, bool> FallibleNodes(const Graph& graph) {
  IdVector<NodeId, bool> fallible(graph.nodes.size());
  IdVector<ValueId, ValueId> origin;  // The value whose elements a view holds, all of them.
  for (const ValueId id : graph.values.ids()) origin.Add(id);
  std::set<IndexCheck> checked;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (node.custom != nullptr) {
      fallible[id] = true;
    } else if (IsView(node)) {
      if (node.op != kernel_op::kSlice) origin[node.outputs[0]] = origin[node.inputs[0]];
    } else if (const std::optional<IndexCheck> check = IndexCheckOf(graph, node)) {
      const auto& [indices, sizes] = *check;
      // The hints of open sizes do not tell whether two checks are the same.
      const bool is_open =
          graph.is_open(node.op == kernel_op::kEmbeddingGrad ? node.outputs[0] : node.inputs[0]) &&
          node.op != kernel_op::kGatherColumns && sizes[0] >= 0;
      fallible[id] = is_open || (graph.constant(indices) == nullptr &&
                                 checked.emplace(origin[indices], sizes).second);
    } else {
      fallible[id] = DividesByVariable(graph, node);
    }
  }
  return fallible;
}

void CheckBeforeScatters(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, &Node::in_place)) return;
  const IdVector<NodeId, bool> fallible = FallibleNodes(graph);
  const auto needs_check = [&](NodeId id) {
    const Node& node = graph.nodes[id];
    return fallible[id] && node.in_place > 0 &&
           (node.op == kernel_op::kScatterNd || node.op == kernel_op::kScatterElements);
  };
  if (std::ranges::none_of(graph.nodes.ids(), needs_check)) return;
  IdVector<NodeId, Node> nodes;
  for (const NodeId id : graph.nodes.ids()) {
    Node& scatter = graph.nodes[id];
    if (needs_check(id)) {
      const bool by_rows = scatter.op == kernel_op::kScatterNd;
      const ValueId read = graph.AddSymbolic(scatter.name, graph.symbolic_type(scatter.inputs[2]));
      nodes.Add({.name = scatter.name,
                 .op = std::string(by_rows ? kernel_op::kGatherNd : kernel_op::kGatherElements),
                 .inputs = {scatter.inputs[0], scatter.inputs[1]},
                 .outputs = {read},
                 .attributes = by_rows ? Attributes{{"batch_dims", 0}}
                                       : Attributes{{"axis", scatter.Int("axis")}}});
      scatter.after.push_back(read);
    }
    nodes.Add(std::move(scatter));
  }
  graph.nodes = std::move(nodes);
}

void OrderUpdatesAfterChecks(TaskGraph& graph, bool asynchronous) {
  if (std::ranges::none_of(graph.tasks, &Task::fallible)) return;
  IdVector<TaskId, bool> late(graph.tasks.size());  // It is an update, or follows one.
  std::vector<TaskId> order;
  ShortList<TaskId> checks;
  for (const TaskId id : graph.tasks.ids()) {
    Task& task = graph.tasks[id];
    late[id] = Updates(graph, task) ||
               std::ranges::any_of(task.predecessors, [&](TaskId other) { return late[other]; });
    if (task.fallible && !late[id]) checks.push_back(id);
    order.push_back(id);
  }
  if (checks.empty()) return;
  // The last check stands for them all, which keeps the edges few.
  const TaskId last = checks.back();
  for (const TaskId id : checks) {
    graph.tasks[id].awaited_to_completion = asynchronous && !graph.variables.empty();
    if (id != last) graph.tasks[last].predecessors.push_back(id);
  }
  graph.tasks[last].ends_segment = asynchronous;
  for (Task& task : graph.tasks) {
    if (Updates(graph, task)) task.predecessors.push_back(last);
  }
  std::ranges::stable_partition(order, [&](TaskId id) { return !late[id] && id <= last; });
  graph.Reorder(order);
}

}  // namespace greenroom
