#include "graph/io/onnx/standard_form.h"

#include <onnx/defs/schema.h>
#include <strings.h>

#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

std::optional<size_t> InputFor(const onnx::OpSchema& schema, const std::string& attribute) {
  const std::string name = attribute == "value" ? "constant_value" : attribute;
  for (size_t i = 0; i < schema.inputs().size(); ++i) {
    if (strcasecmp(schema.inputs()[i].GetName().c_str(), name.c_str()) == 0) return i;
  }
  return std::nullopt;
}

// A value that stands for `attribute` of `node`, or none.
Result<ValueId> AsValue(Graph& graph, const Node& node, const Attribute& attribute) {
  if (const auto* const number = std::get_if<float>(&attribute); number && !node.inputs.empty()) {
    const ValueId constant = graph.AddConstant(node.name, Tensor::Scalar(*number));
    const ValueId cast = graph.AddComputed(node.name);
    graph.nodes.Add({.name = node.name + "_cast",
                     .op = "CastLike",
                     .inputs = {constant, node.inputs[0]},
                     .outputs = {cast},
                     .opset = node.opset});
    return cast;
  }
  const auto* const integer = std::get_if<std::int64_t>(&attribute);
  const auto* const integers = std::get_if<Dims>(&attribute);
  if (integer == nullptr && integers == nullptr) return ValueId();
  const Dims list = integer != nullptr ? Dims{*integer} : *integers;
  GR_ASSIGN(Tensor tensor, Tensor::From({std::ssize(list)}, list));
  return graph.AddConstant(node.name, std::move(tensor));
}

Status Respell(Graph& graph, Node& node) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, node.opset);
  if (schema != nullptr && schema->Deprecated() && node.op == "Scatter") {
    node.op = "ScatterElements";
    schema = onnx::OpSchemaRegistry::Schema(node.op, node.opset);
  }
  if (schema == nullptr) return {};
  for (const auto& [name, attribute] : Attributes(node.attributes)) {
    const std::optional<size_t> index = InputFor(*schema, name);
    if (schema->attributes().count(name) > 0 || !index) continue;
    node.inputs.resize(std::max(node.inputs.size(), *index + 1));
    if (!node.inputs[*index].valid() && node.op != "Dropout") {  // It ignores its ratio.
      GR_ASSIGN(node.inputs[*index], AsValue(graph, node, attribute));
      if (!node.inputs[*index].valid()) continue;
    }
    node.attributes.erase(name);
  }
  if (schema->attributes().count("num_outputs") > 0 &&
      (node.inputs.size() < 2 || !node.inputs[1].valid())) {
    node.attributes.emplace("num_outputs", std::ssize(node.outputs));
  }
  return {};
}

}  // namespace

Result<Graph> InStandardForm(Graph graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.def == nullptr || !node.def->is_custom) GR_TRY(Respell(graph, node));
    graph.nodes.Add(std::move(node));
  }
  return graph;
}

}  // namespace greenroom
