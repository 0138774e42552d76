#include "graph/training/trainable.h"

#include <algorithm>

#include "graph/ir/op_context.h"
#include "graph/training/initializers.h"

namespace greenroom {
namespace {

void StartDropping(Graph& graph, Node& node) {
  node.inputs.resize(std::max<size_t>(node.inputs.size(), 3));
  if (const auto old = node.attributes.extract("ratio"); old && !node.inputs[1].valid()) {
    if (const float* const ratio = std::get_if<float>(&old.mapped()))
      node.inputs[1] = graph.AddConstant(node.name + "/ratio", Tensor::Scalar(*ratio));
  }
  node.inputs[2] = graph.AddConstant(node.name + "/training", Tensor::Scalar(1, DType::kBool));
}

// `latest` has the last value of each running statistic, since a layer may be used twice.
Status UseBatchStatistics(Graph& graph, const Initializers& initializers, Node& node,
                          std::map<ValueId, ValueId>& latest, std::vector<Node>& assignments) {
  GR_REQUIRE(node.inputs.size() == 5 && !node.outputs.empty(), "it needs five inputs");
  node.attributes["training_mode"] = std::int64_t{1};
  node.outputs.resize(std::max<size_t>(node.outputs.size(), 3));
  for (size_t i = 1; i <= 2; ++i) {
    const ValueId running = node.inputs[i + 2];
    const Tensor* const first = initializers.Find(running);
    GR_REQUIRE(first != nullptr, "its input {} is no initializer, so it cannot be updated", i + 2);
    StoreInitializer(graph, running, ValueKind::kVariable, *first);
    const std::string name = graph.values[running].name + "/updated";
    if (!node.outputs[i].valid()) node.outputs[i] = graph.AddComputed(name);
    ValueId& last = latest.try_emplace(running, running).first->second;
    node.inputs[i + 2] = last;
    const std::string op = "ai.greenroom.Assign";
    assignments.push_back({.name = name,
                           .op = op,
                           .inputs = {last, node.outputs[i]},
                           .outputs = {graph.AddComputed(name)},
                           .def = FindOp(op),
                           .opset = node.opset});
    last = assignments.back().outputs[0];
  }
  return {};
}

}  // namespace

Status MakeTrainable(Graph& graph, const std::vector<std::string>& variables, bool training_mode) {
  const Initializers initializers(graph);
  for (const std::string& name : variables) {
    const auto found = initializers.by_name().find(name);
    GR_REQUIRE(found != initializers.by_name().end(), "the model has no initializer {}",
               Quoted(name));
    StoreInitializer(graph, found->second, ValueKind::kVariable, *initializers.Find(found->second));
  }
  std::map<ValueId, ValueId> latest;
  std::vector<Node> assignments;
  for (Node& node : graph.nodes) {
    if (training_mode && node.op == "Dropout") StartDropping(graph, node);
    if (training_mode && node.op == "BatchNormalization")
      GR_TRY(
          UseBatchStatistics(graph, initializers, node, latest, assignments).In(node.Describe()));
  }
  DropIdleAliases(graph);
  for (Node& assignment : assignments) graph.nodes.Add(std::move(assignment));
  std::erase_if(graph.defaulted_inputs, [&](const std::string& name) {
    const auto found = initializers.by_name().find(name);
    return found != initializers.by_name().end() &&
           graph.values[found->second].kind == ValueKind::kVariable;
  });
  return {};
}

}  // namespace greenroom
