#include "examples/graph_runner/train/objective.h"

#include <algorithm>

#include "base/errors.h"
#include "examples/graph_runner/train/data_set.h"
#include "graph/ir/graph.h"

namespace greenroom::runner {
namespace {

using Ref = GraphBuilder::Ref;

constexpr std::int64_t kIgnoredLabel = -100;

// A model that ends in `activation` gives probabilities, and the loss takes what they come from.
std::string Before(const Graph& graph, const std::string& name, std::string_view activation) {
  const auto output = std::ranges::find(graph.outputs, name, &Graph::Output::name);
  if (output == graph.outputs.end()) return name;
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  for (NodeId id = producers[output->value]; id.valid();) {
    const Node& node = graph.nodes[id];
    if (node.inputs.size() != 1 || !node.inputs[0].valid()) break;
    if (node.op == activation) return graph.values[node.inputs[0]].name;
    id = node.op == "Identity" ? producers[node.inputs[0]] : NodeId();
  }
  return name;
}

class Objective {
 public:
  Objective(GraphBuilder& g, const TensorType& labels)
      : g_(g), dims_(labels.dims), labels_(g.Input(kLabels, labels.dtype, labels.dims)) {}

  RowTotals CrossEntropy(Ref logits) {
    if (dims_.size() > 2) {
      // Images have their classes on axis 1.
      Dims order = AllAxes(dims_.size() + 1);
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
      logits = g_.Op("Transpose", {logits}, {{"perm", order}}, "the classes of the prediction");
    }
    const Ref loss = Loss("CrossEntropyLoss", logits);
    const Ref targets = Cast(Reshape(labels_, {-1}), DType::kInt64);
    const Ref ignored = g_.Constant(Tensor::Scalar(kIgnoredLabel, DType::kInt64));
    const Ref best = Reshape(g_.Op("ArgMax", {logits}, {{"axis", -1}}), {-1});
    return {loss, ByRow(g_.Op("Not", {g_.Op("Equal", {targets, ignored})})),
            ByRow(g_.Op("Equal", {best, targets}))};
  }

  RowTotals OfEachElement(Ref prediction, bool is_binary) {
    const Ref loss = Loss(is_binary ? "BinaryCrossEntropyLoss" : "SquaredErrorLoss", prediction);
    const Ref count = ByRow(g_.Op("Expand", {Number(1), g_.Op("Shape", {labels_})}));
    if (!is_binary) return {loss, count};
    const auto above = [&](Ref x, double middle) {
      return g_.Op("Greater", {Reshape(Cast(x, DType::kFloat32), {-1}), Number(middle)});
    };
    return {loss, count, ByRow(g_.Op("Equal", {above(prediction, 0), above(labels_, 0.5)}))};
  }

 private:
  Ref Loss(const std::string& op, Ref prediction) {
    return ByRow(
        g_.Op("ai.greenroom." + op, {prediction, labels_}, {{"reduction", "none"}}, "loss"));
  }
  Ref Number(double value) { return g_.Constant(Tensor::Scalar(value)); }
  Ref Cast(Ref x, DType to) { return g_.Op("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}}); }
  Ref Reshape(Ref x, const Dims& dims) {
    return g_.Op("Reshape", {x, g_.Constant(Tensor::From({std::ssize(dims)}, dims))});
  }
  Ref ByRow(Ref x) {
    return g_.Op("ReduceSum", {Reshape(Cast(x, DType::kFloat32), {dims_[0], -1})},
                 {{"axes", Dims{1}}, {"keepdims", 0}});
  }

  GraphBuilder& g_;
  Dims dims_;
  Ref labels_;
};

}  // namespace

Result<RowTotals> AddObjective(GraphBuilder& g, const Model& model, const TrainOptions& options,
                               const TensorType& labels) {
  const bool by_class = options.loss.empty() || options.loss == "cross-entropy";
  if (by_class && !IsInteger(labels.dtype)) {
    return InvalidArgument(
        "the labels are {}, and cross-entropy takes integers; other labels need --loss mse or "
        "--loss binary-cross-entropy",
        NameOf(labels.dtype));
  }
  const std::vector<std::string> outputs = model.output_names();
  if (options.prediction.empty() && outputs.empty())
    return InvalidArgument("the model has no output");
  std::string name = options.prediction.empty() ? outputs[0] : options.prediction;
  if (options.loss != "mse") name = Before(model.graph(), name, by_class ? "Softmax" : "Sigmoid");
  GR_ASSIGN(const Ref prediction, g.Find(name));
  Objective objective(g, labels);
  return by_class ? objective.CrossEntropy(prediction)
                  : objective.OfEachElement(prediction, options.loss != "mse");
}

}  // namespace greenroom::runner
