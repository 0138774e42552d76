// The passes for matmuls whose right side is a constant matrix.

#include <algorithm>
#include <map>
#include <tuple>

#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

// All the results of a merged matmul are in memory at once.
constexpr size_t kMostMerged = 4;

// A column takes longer to read than a row, which a small table's memory is not worth.
constexpr Bytes kSmallestTiedTable = Bytes::MiB(1);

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

// What two constants have in common exactly if they are the same view of the same elements.
auto Identity(const Tensor& constant) {
  return std::tuple(reinterpret_cast<std::uintptr_t>(constant.data()), constant.dtype(),
                    constant.dims(), constant.layout().strides);
}

}  // namespace

size_t MergeMatMuls(Graph& graph, Supports supports) {
  // The earliest matmul of each left side and shape that has room for another.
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

size_t RoundMatMulsToBfloat16(Graph& graph) {
  size_t rounded = 0;
  for (Node& node : graph.nodes) {
    const Tensor* const filters = node.op == kernel_op::kConv && node.Int("group") == 1
                                      ? graph.constant(node.inputs[1])
                                      : nullptr;
    if (!HasConstantMatrix(graph, node) &&
        (filters == nullptr || filters->dtype() != DType::kFloat32))
      continue;
    node.attributes.emplace(kernel_op::kRoundsToBfloat16, std::int64_t{1});
    rounded += node.outputs.size();
  }
  return rounded;
}

size_t ShareTiedTables(Graph& graph, Supports supports) {
  std::map<decltype(Identity(Tensor())), ValueId> matrices;  // By their transposes.
  for (const Node& node : graph.nodes) {
    if (!HasConstantMatrix(graph, node) || node.attributes.contains(kernel_op::kRoundsToBfloat16))
      continue;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.inputs[1 + 2 * i];
      const Tensor& matrix = *graph.constant(id);
      if (matrix.type().bytes() >= kSmallestTiedTable)
        matrices.try_emplace(Identity(matrix.View(matrix.layout().Transposed({1, 0}))), id);
    }
  }
  if (matrices.empty()) return 0;
  size_t shared = 0;
  for (Node& node : graph.nodes) {
    if (node.op != kernel_op::kGather || node.Int("axis") != 0) continue;
    const Tensor* const table = graph.constant(node.inputs[0]);
    const auto matrix = table != nullptr ? matrices.find(Identity(*table)) : matrices.end();
    if (matrix == matrices.end()) continue;
    Node tied = node;
    tied.op = kernel_op::kGatherColumns;
    tied.inputs = {node.inputs[1], matrix->second};
    tied.attributes.clear();
    if (!supports(graph, tied)) continue;
    node = std::move(tied);
    ++shared;
  }
  return shared;
}

}  // namespace greenroom
