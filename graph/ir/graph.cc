#include "graph/ir/graph.h"

#include <algorithm>

#include "base/text.h"
#include "graph/ir/custom_op.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {

bool Node::HasSideEffects() const {
  return in_place > 0 || (custom != nullptr && custom->has_side_effects);
}

std::string Node::OpLabel() const {
  if (expression.code.empty()) return op;
  if (op != kernel_op::kElementwise) return op + "+" + expression.ToString();
  return expression.ToString() + (in_place > 0 ? "+Assign" : "");
}

std::string Node::Describe() const {
  return Format("node {} ({})", Quoted(name), Printable(OpLabel()));
}

Shape Node::Sizes(std::string_view key) const {
  for (const auto& [name, sizes] : open_attributes) {
    if (name == key) return sizes;
  }
  return Ints(key);
}

void Value::SetType(const SymbolicType& symbolic) {
  type = symbolic.hint();
  open_dims = symbolic.dims.is_fixed() ? Shape() : symbolic.dims;
}

Shape Graph::shape(ValueId value) const {
  return is_open(value) ? Simplified(values[value].open_dims) : Shape(type(value).dims);
}

bool Graph::SameShape(ValueId a, ValueId b) const {
  return type(a).dims == type(b).dims &&
         (!(is_open(a) || is_open(b)) || KnownEqual(shape(a), shape(b)));
}

bool Graph::IsOpen(const Node& node) const {
  const auto open = [&](ValueId value) { return is_open(value); };
  return symbols != nullptr &&
         (!node.open_attributes.empty() || std::ranges::any_of(node.inputs, open) ||
          std::ranges::any_of(node.outputs, open));
}

void Graph::Fix(const Node& node) const {
  for (const auto* const operands : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *operands) {
      if (is_open(value)) shape(value).Fix();
    }
  }
  for (const auto& [name, sizes] : node.open_attributes) sizes.Fix();
}

ValueId Graph::AddSymbolic(std::string name, const SymbolicType& type) {
  const ValueId id = AddComputed(std::move(name));
  values[id].SetType(type);
  return id;
}

const Tensor* Graph::constant(ValueId value) const {
  if (!value.valid()) return nullptr;
  const Value& found = values[value];
  return found.kind == ValueKind::kConstant && found.data ? &*found.data : nullptr;
}

ValueId Graph::AddConstant(std::string name, Tensor data) {
  TensorType type = data.type();
  return values.Add({std::move(name), ValueKind::kConstant, std::move(type), std::move(data)});
}

ValueId Graph::AddComputed(std::string name, TensorType type) {
  return values.Add({std::move(name), ValueKind::kComputed, std::move(type)});
}

IdVector<ValueId, NodeId> Graph::Producers() const {
  IdVector<ValueId, NodeId> producers(values.size());
  for (const NodeId id : nodes.ids()) {
    for (const ValueId output : nodes[id].outputs) {
      if (output.valid()) producers[output] = id;
    }
  }
  return producers;
}

IdVector<ValueId, std::uint32_t> Graph::UseCounts() const {
  IdVector<ValueId, std::uint32_t> uses(values.size());
  for (const Node& node : nodes) Node::ForEachDependency(node, [&](ValueId v) { ++uses[v]; });
  for (const Output& output : outputs) ++uses[output.value];
  return uses;
}

bool HasVariables(const Graph& graph) {
  return std::ranges::count(graph.values, ValueKind::kVariable, &Value::kind) > 0;
}

bool HasStrings(const Graph& graph) {
  const auto is_strings = [](const auto& attribute) {
    const auto* const tensor = std::get_if<Tensor>(&attribute.second);
    return tensor != nullptr && tensor->dtype() == DType::kString;
  };
  return std::ranges::count(graph.input_specs, DType::kString, &InputSpec::dtype) > 0 ||
         std::ranges::any_of(
             graph.values, [](const Value& value) { return value.type.dtype == DType::kString; }) ||
         std::ranges::any_of(graph.nodes, [&](const Node& node) {
           return std::ranges::any_of(node.attributes, is_strings);
         });
}

}  // namespace greenroom
