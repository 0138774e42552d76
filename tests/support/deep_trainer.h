// A training step with enough layers for a budget to matter.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "graph/graph_builder.h"
#include "session/session.h"
#include "tests/support/expect.h"

namespace greenroom::test {

// Layers of a product, a batch norm with a running mean, a Relu and dropout, trained by Adam to
// make their output small.
struct DeepTrainer {
  int layers = 6;
  std::int64_t batch = 256;
  std::int64_t width = 64;

  static Tensor Noise(const Dims& dims, unsigned seed) {
    std::mt19937 random(seed);
    std::vector<float> values(ElementCount(dims));
    for (float& value : values) value = static_cast<float>(random() % 2001) / 4000 - 0.25F;
    return Floats(dims, values);
  }

  Model Build() const {
    using Ref = GraphBuilder::Ref;
    GraphBuilder g;
    const auto ours = [&](const std::string& op, const std::vector<Ref>& inputs, size_t outputs,
                          Attributes attributes = {}, std::string name = "") {
      return g.OpWithOutputs("ai.greenroom." + op, inputs, outputs, std::move(attributes),
                             std::move(name));
    };
    struct Layer {
      Ref x, weight, product, mean, rstd, active;
    };
    const Ref key = g.Variable("key", Tensor::From<std::int64_t>({2}, {7, 0}));
    const auto dropout = [&](Ref x, std::int64_t layer) {
      return ours("Dropout", {x, key}, 1, {{"ratio", 0.25F}, {"stream", layer}})[0];
    };
    const auto variable = [&](const std::string& name, size_t layer, const Tensor& first) {
      return g.Variable(name + std::to_string(layer), first);
    };
    std::vector<Layer> kept(layers);
    Ref y = g.Input("x", DType::kFloat32, {batch, width});
    for (int i = 0; i < layers; ++i) {
      Layer& layer = kept[i] = {y, variable("weight", i, Noise({width, width}, i))};
      layer.product = g.Op("MatMul", {y, layer.weight}, {}, "forward" + std::to_string(i));
      const std::vector<Ref> normal = ours("BatchNormTraining", {layer.product}, 4);
      layer.mean = normal[1];
      layer.rstd = normal[2];
      layer.active = g.Op("Relu", {normal[0]});
      y = dropout(layer.active, i);
      const Ref running = variable("running", i, Filled({width}, 0));
      g.Assign(running, g.Op("Add", {running, layer.mean}));
    }
    g.Output("loss", g.Op("ReduceMean", {g.Op("Mul", {y, y})}));
    std::vector<Ref> gradients(layers);
    for (int i = layers; i-- > 0;) {
      const auto& [x, weight, product, mean, rstd, active] = kept[i];
      y = ours("ReluGrad", {dropout(y, i), active}, 1)[0];
      y = ours("BatchNormGrad", {y, product, {}, mean, rstd}, 3)[0];
      gradients[i] =
          g.Op("MatMul", {g.Op("Transpose", {x}), y}, {}, "gradient" + std::to_string(i));
      y = g.Op("MatMul", {y, g.Op("Transpose", {weight})});
    }
    const Ref rates = g.Constant(Floats({9}, {1, 0, 0.1F, 0.99F, 0.01F, 1, 0.001F, 1, 1e-8F}));
    for (int i = 0; i < layers; ++i) {
      const Tensor zeros = Filled({width, width}, 0);
      ours("AdamUpdate",
           {kept[i].weight, variable("mean", i, zeros), variable("square", i, zeros), gradients[i],
            rates},
           3);
    }
    g.Assign(key, g.Op("Add", {key, g.Constant(Tensor::From<std::int64_t>({2}, {0, 1}))}));
    return Ok(g.Build());
  }

  // Every step's loss, and then every variable's elements.
  Numbers Train(Session& session, unsigned steps = 3) const {
    Numbers record;
    for (unsigned step = 0; step < steps; ++step)
      record.push_back(Ok(session.Run({Noise({batch, width}, 100 + step)}))[0].ToDoubles()[0]);
    for (const TensorInfo& variable : session.variables()) {
      const Numbers values = Ok(session.ReadVariable(variable.name)).ToDoubles();
      record.insert(record.end(), values.begin(), values.end());
    }
    return record;
  }
};

}  // namespace greenroom::test
