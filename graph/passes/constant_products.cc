// The passes for products whose right side is a constant matrix.

#include <algorithm>
#include <map>

#include "graph/fused_ops.h"
#include "graph/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

// All the results of a merged product are in memory at once.
constexpr size_t kMostMerged = 4;

bool HasConstantMatrix(const Graph& graph, const Node& node) {
  if (node.op != kernel_op::kMatMul && node.op != kernel_op::kMatMuls) return false;
  const Tensor* const matrix = graph.constant(node.inputs[1]);
  return matrix != nullptr && matrix->dims().size() == 2 && matrix->dtype() == DType::kFloat32;
}

// Whether it could run as soon as its left side is there.
bool NeedsOnlyLeftSide(const Graph& graph, const Node& product) {
  const ValueId bias = product.inputs[2];
  return product.after.empty() && product.expression.code.empty() &&
         (!bias.valid() || graph.constant(bias) != nullptr);
}

}  // namespace

size_t MergeProducts(Graph& graph, Supports supports) {
  // The earliest product of each left side and shape that has room for another.
  std::map<std::pair<ValueId, Dims>, Node*> open;
  for (Node& node : graph.nodes) {
    if (!HasConstantMatrix(graph, node) || !NeedsOnlyLeftSide(graph, node)) continue;
    Node*& first = open[{node.inputs[0], graph.type(node.inputs[1]).dims}];
    if (first == nullptr || first->outputs.size() == kMostMerged) {
      first = &node;
      continue;
    }
    Node merged = *first;
    merged.op = kernel_op::kMatMuls;
    merged.inputs.insert(merged.inputs.end(), {node.inputs[1], node.inputs[2]});
    merged.outputs.push_back(node.outputs[0]);
    if (!supports(graph, merged)) continue;
    *first = std::move(merged);
    node.outputs.clear();
  }
  return std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

size_t RoundProducts(Graph& graph) {
  size_t rounded = 0;
  for (Node& node : graph.nodes) {
    if (!HasConstantMatrix(graph, node)) continue;
    node.attributes.emplace(kernel_op::kRoundsToBfloat16, std::int64_t{1});
    rounded += node.outputs.size();
  }
  return rounded;
}

}  // namespace greenroom
