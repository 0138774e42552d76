#include "graph/inference/small_constants.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/ir/size_folder.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/tensor/copy_elements.h"

namespace greenroom {
namespace {

Status Declined() { return Unsupported("only compilation computes it"); }

Result<Tensor> Joined(const Graph& graph, const Node& node) {
  GR_ASSIGN(Tensor whole, Tensor::Allocate(graph.type(node.outputs[0])));
  const auto axis = static_cast<size_t>(node.Int("axis"));
  std::int64_t start = 0;
  for (const ValueId input : node.inputs) {
    const Tensor& part = *graph.constant(input);
    CopyElements(whole.View(whole.layout().Sliced(axis, start, part.dims()[axis], 1)), part);
    start += part.dims()[axis];
  }
  return whole;
}

Result<Tensor> Computed(const Graph& graph, const Node& node) {
  const Tensor& first = *graph.constant(node.inputs[0]);
  const TensorType& output = graph.type(node.outputs[0]);
  const auto is_whole = [](DType dtype) { return IsInteger(dtype) || dtype == DType::kBool; };
  if (!is_whole(first.dtype()) || !is_whole(output.dtype) || first.size() == 0) return Declined();
  const Evaluator none = FoldNothing;
  SizeFolder folder(graph, none);
  SizeFolder::Numbers elements;
  for (const std::int64_t element : first.ToIntegers()) elements.push_back({element});
  folder.Remember(node.inputs[0], std::move(elements));
  const std::optional<SizeFolder::Numbers> folded = folder.Fold(node, output);
  if (!folded) return Declined();
  Dims values;
  for (const SizeFolder::Number& number : *folded) values.push_back(number.value.hint());
  return SizesAsTensor(values, output);
}

}  // namespace

Result<std::vector<Tensor>> EvaluateSmallConstants(const Graph& graph, const Node& node) {
  const auto is_short = [&](ValueId value) {
    return value.valid() && graph.type(value).dtype != DType::kString &&
           ElementCount(graph.type(value).dims) <= SizeFolder::kMostElements;
  };
  const bool joins = node.op == kernel_op::kConcat;
  if (!(joins || node.op == kernel_op::kElementwise || node.op == kernel_op::kReduce) ||
      node.inputs.empty() || !std::ranges::all_of(node.inputs, is_short) ||
      !std::ranges::all_of(node.outputs, is_short))
    return Declined();
  GR_ASSIGN(Tensor result, joins ? Joined(graph, node) : Computed(graph, node));
  return std::vector{std::move(result)};
}

}  // namespace greenroom
