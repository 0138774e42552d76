#include <algorithm>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

constexpr std::int64_t kMostCodesInAByte = 4;

bool Dequantizes(const Graph& graph, const Node& node) {
  const Tensor* const codes =
      node.op == kernel_op::kElementwise ? graph.constant(node.inputs[0]) : nullptr;
  return codes != nullptr && IsInteger(codes->dtype()) && codes->dims().size() > 1 &&
         IsFloat(graph.type(node.outputs[0]).dtype);
}

// The result of a node that folds is no larger than something that is stored.
bool IsFoldable(const Graph& graph, const Node& node, Bytes most) {
  if (node.in_place > 0 || node.custom != nullptr || node.outputs.size() != 1 || graph.IsOpen(node))
    return false;
  std::int64_t stored = 0;
  for (const ValueId input : node.inputs) {
    const Tensor* const data = graph.constant(input);
    if (input.valid() && data == nullptr) return false;
    if (data != nullptr && data->layout().IsDenseInSomeOrder())
      stored = std::max(stored, data->size());
  }
  const TensorType& output = graph.type(node.outputs[0]);
  return output.bytes() <= most && ElementCount(output.dims) <= kMostCodesInAByte * stored;
}

Result<Tensor> Viewed(const Node& node, Tensor data, const Dims& dims) {
  if (!ViewLayout(node, data.layout(), dims)) {
    GR_ASSIGN(data, data.Clone());
  }
  return data.View(ViewLayout(node, data.layout(), dims).value_or(Layout()));
}

}  // namespace

Result<size_t> FoldDequantizedWeights(Graph& graph, Bytes most,
                                      FunctionRef<Result<Evaluator>()> make_evaluator) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return Dequantizes(graph, node); }))
    return size_t{0};
  GR_ASSIGN(const Evaluator evaluate, make_evaluator());
  IdVector<ValueId, std::uint32_t> uses = graph.UseCounts();
  IdVector<ValueId, bool> folded(graph.values.size());
  const auto was_folded = [&](ValueId value) { return value.valid() && folded[value]; };
  for (Node& node : graph.nodes) {
    std::erase_if(node.after, was_folded);
    if (!(Dequantizes(graph, node) || std::ranges::any_of(node.inputs, was_folded)) ||
        !node.after.empty() || !IsFoldable(graph, node, most))
      continue;
    Value& value = graph.values[node.outputs[0]];
    if (IsView(node)) {
      GR_ASSIGN(value.data, Viewed(node, *graph.constant(node.inputs[0]), value.type.dims));
    } else {
      Result<std::vector<Tensor>> results = evaluate(graph, node);
      if (!results.ok()) continue;  // The run reports it.
      value.data = std::move(results->front());
    }
    value.kind = ValueKind::kConstant;
    folded[node.outputs[0]] = true;
    for (const ValueId input : node.inputs) {
      if (was_folded(input) && --uses[input] == 0) graph.values[input].data.reset();
    }
    node.outputs.clear();
  }
  return RemoveDeadCode(graph);
}

}  // namespace greenroom
