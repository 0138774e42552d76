#include "tests/conformance/small_trainer.h"

#include <random>
#include <string>

#include "graph/graph_builder.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

using Ref = GraphBuilder::Ref;

constexpr int kSteps = 4;

class StepBuilder {
 public:
  Tensor Random(const Dims& dims) {
    std::vector<float> values(ElementCount(dims));
    for (float& value : values) value = static_cast<float>(random_() % 2001) / 2000 - 0.5F;
    return Floats(dims, values);
  }

  Model Build() {
    const Ref images = graph_.Input("images", DType::kFloat32, {4, 3, 6, 6});
    const Ref words = graph_.Input("words", DType::kInt64, {4, 9});
    const Ref labels = graph_.Input("labels", DType::kInt64, {4});
    const Ref key = graph_.Variable("key", Tensor::From({2}, Dims{42, 0}));
    const Weight filters = NewWeight("filters", {8, 3, 3, 3});
    const Weight gain = NewWeight("gain", {8});
    const Weight table = NewWeight("table", {5, 8});
    const Weight shift = NewWeight("shift", {8});
    const Weight head = NewWeight("head", {72, 5});
    const Attributes padded = {{"pads", Dims{1, 1, 1, 1}}};
    const Attributes halving = {{"kernel_shape", Dims{2, 2}}, {"strides", Dims{2, 2}}};
    const Attributes attending = {{"causal", 1}, {"ratio", 0.1F}, {"stream", 1}};
    const Attributes dropping = {{"ratio", 0.1F}, {"stream", 2}};

    const Ref conv = graph_.Op("Conv", {images, filters.value}, padded);
    const auto batch = Own("BatchNormTraining", {conv, gain.value}, 4);
    const Ref active = graph_.Op("Relu", {batch[0]});
    const Ref pooled = graph_.Op("MaxPool", {active}, halving);
    const Ref tokens = graph_.Op("Add", {Permuted(Shaped(pooled, {4, 8, 9}), {0, 2, 1}),
                                         graph_.Op("Gather", {table.value, words})});
    const auto layer = Own("LayerNormTraining", {tokens, {}, shift.value}, 3);
    const Ref heads = Permuted(Shaped(layer[0], {4, 9, 2, 4}), {0, 2, 1, 3});
    const auto mixed = Own("Attention", {heads, heads, heads, {}, key}, 2, attending);
    const Ref features = Shaped(Own("Dropout", {mixed[0], key}, 1, dropping)[0], {4, 72});
    const Ref logits = graph_.Op("MatMul", {features, head.value});
    const auto loss = Own("CrossEntropy", {logits, labels}, 2);
    graph_.Output("loss", graph_.Op("ReduceMean", {loss[0]}));

    const Ref dloss = graph_.Constant(Filled({4}, 0.25F));
    const Ref dlogits = Own("CrossEntropyGrad", {logits, labels, loss[1], dloss})[0];
    const Ref dhead = graph_.Op("MatMul", {Permuted(features, {1, 0}), dlogits});
    const Ref dfeatures = graph_.Op("MatMul", {dlogits, Permuted(head.value, {1, 0})});
    const Ref dmixed = Own("Dropout", {Shaped(dfeatures, {4, 2, 9, 4}), key}, 1, dropping)[0];
    const Ref dheads = graph_.Op(
        "Sum", Own("AttentionGrad", {dmixed, heads, heads, heads, mixed[0], mixed[1], {}, key}, 3,
                   attending));
    const Ref dnormal = Shaped(Permuted(dheads, {0, 2, 1, 3}), {4, 9, 8});
    const auto dlayer = Own("LayerNormGrad", {dnormal, tokens, {}, layer[1], layer[2]}, 3);
    const Ref dtable = Own("EmbeddingGrad", {dlayer[0], words}, 1, {{"rows", 5}})[0];
    const Ref dpooled = Shaped(Permuted(dlayer[0], {0, 2, 1}), {4, 8, 3, 3});
    const Ref dactive = Own("MaxPoolGrad", {dpooled, active}, 1, halving)[0];
    const auto dbatch =
        Own("BatchNormGrad",
            {Own("ReluGrad", {dactive, active})[0], conv, gain.value, batch[1], batch[2]}, 3);
    Attributes of_filters = padded;
    of_filters["kernel_shape"] = Dims{3, 3};
    const Ref dfilters = Own("ConvWeightGrad", {dbatch[0], images}, 1, of_filters)[0];
    Attributes of_images = padded;
    of_images["input_shape"] = Dims{4, 3, 6, 6};
    graph_.Output("dimages", Own("ConvInputGrad", {dbatch[0], filters.value}, 1, of_images)[0]);

    Adam(filters, dfilters);
    Adam(gain, dbatch[1]);
    Adam(table, dtable);
    Adam(shift, dlayer[2]);
    const Ref rates = graph_.Constant(Floats({6}, {1, 0, 0.5F, 1, 0, 0.05F}));
    Own("MomentumUpdate", {head.value, State(head, "velocity"), dhead, rates}, 2);
    graph_.Assign(key, graph_.Op("Add", {key, graph_.Constant(Tensor::From({2}, Dims{0, 1}))}));
    return Ok(graph_.Build());
  }

 private:
  struct Weight {
    std::string name;
    Dims dims;
    Ref value;
  };

  Weight NewWeight(const std::string& name, const Dims& dims) {
    return {name, dims, graph_.Variable(name, Random(dims))};
  }
  Ref State(const Weight& weight, const std::string& name) {
    return graph_.Variable(weight.name + "." + name, Filled(weight.dims, 0));
  }
  std::vector<Ref> Own(const std::string& op, const std::vector<Ref>& inputs, size_t outputs = 1,
                       const Attributes& attributes = {}) {
    return graph_.OpWithOutputs("ai.greenroom." + op, inputs, outputs, attributes);
  }
  Ref Shaped(Ref x, const Dims& dims) {
    return graph_.Op("Reshape", {x, graph_.Constant(Tensor::From({std::ssize(dims)}, dims))});
  }
  Ref Permuted(Ref x, const Dims& order) { return graph_.Op("Transpose", {x}, {{"perm", order}}); }

  // The large epsilon keeps the rounding of a tiny gradient from becoming a whole step.
  void Adam(const Weight& weight, Ref gradient) {
    const Tensor rates = Floats({9}, {1, 0, 0.1F, 0.99F, 0.01F, 0.999F, 0.02F, 0.2F, 0.01F});
    Own("AdamUpdate",
        {weight.value, State(weight, "mean"), State(weight, "square"), gradient,
         graph_.Constant(rates)},
        3);
  }

  std::mt19937 random_{3};
  GraphBuilder graph_;
};

}  // namespace

TrainingRun TrainSmallModel(const Engine& engine, const CompileOptions& options) {
  StepBuilder builder;
  Session session = Ok(engine.Compile(builder.Build(), options));
  INFO(session.Describe());
  REQUIRE(session.Describe().find("Left to the host") == std::string::npos);

  Dims words(36);
  for (size_t i = 0; i < words.size(); ++i) words[i] = static_cast<std::int64_t>(i * i % 7 % 5);
  const std::vector<Tensor> batch = {builder.Random({4, 3, 6, 6}), Ok(Tensor::From({4, 9}, words)),
                                     Ok(Tensor::From({4}, Dims{3, 0, 4, 1}))};
  TrainingRun run;
  for (int step = 0; step < kSteps; ++step) {
    const std::vector<Tensor> outputs = Ok(session.Run(batch));
    run.losses.push_back(outputs[0].ToDoubles()[0]);
    run.state = outputs[1].ToDoubles();
  }
  for (const TensorInfo& variable : session.variables()) {
    const Numbers values = Ok(session.ReadVariable(variable.name)).ToDoubles();
    run.state.insert(run.state.end(), values.begin(), values.end());
  }
  return run;
}

}  // namespace greenroom::test
