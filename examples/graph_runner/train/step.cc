#include "examples/graph_runner/train/step.h"

#include <fnmatch.h>

#include <algorithm>
#include <numbers>

#include "base/errors.h"
#include "examples/graph_runner/train/objective.h"

namespace greenroom::runner {
namespace {

using Ref = GraphBuilder::Ref;

bool Matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

Result<std::vector<std::string>> ChooseWeights(const Model& model, const TrainOptions& options) {
  std::vector<std::string> names = WeightNames(model);
  for (const auto* const patterns : {&options.weights, &options.frozen}) {
    for (const std::string& pattern : *patterns) {
      if (std::ranges::any_of(names, [&](const auto& name) { return Matches(pattern, name); }))
        continue;
      constexpr size_t kShown = 20;
      std::vector<std::string> shown;
      for (size_t i = 0; i < std::min(names.size(), kShown); ++i) shown.push_back(Quoted(names[i]));
      return InvalidArgument("{} matches none of the model's {} weights, which begin with {}",
                             Quoted(pattern), names.size(), Join(shown));
    }
  }
  std::erase_if(names, [&](const std::string& name) {
    const auto matches = [&](const std::string& pattern) { return Matches(pattern, name); };
    return std::ranges::any_of(options.frozen, matches) ||
           (!options.weights.empty() && std::ranges::none_of(options.weights, matches));
  });
  return names;
}

// It counts the steps in a variable, so a checkpoint holds its place.
Ref AddSchedule(GraphBuilder& g, const TrainOptions& options, std::int64_t steps) {
  const auto number = [&](double value) {
    return g.Constant(Tensor::Scalar(value, DType::kFloat64));
  };
  const auto apply = [&](const char* op, Ref x, double value) {
    return g.Op(op, {x, number(value)});
  };
  const Ref before = g.Variable("schedule.steps", Tensor::Scalar(0, DType::kFloat64));
  const auto warmup = static_cast<double>(options.warmup_steps);
  Ref share = apply("Min", apply("Div", apply("Add", before, 1), std::max(warmup, 1.0)), 1);
  if (options.schedule != "constant") {
    const Ref progress = apply("Div", apply("Max", apply("Sub", before, warmup), 0),
                               std::max(static_cast<double>(steps) - warmup, 1.0));
    const Ref left =
        options.schedule == "linear"
            ? g.Op("Sub", {number(1), progress})
            : apply("Div", apply("Add", g.Op("Cos", {apply("Mul", progress, std::numbers::pi)}), 1),
                    2);
    share = g.Op("Mul", {share, left});
  }
  g.Assign(before, apply("Add", before, 1));
  return apply("Mul", share, options.learning_rate);
}

}  // namespace

Result<Model> BuildStep(const Model& model, const TrainOptions& options, const TensorType& labels,
                        std::int64_t steps) {
  GR_ASSIGN(const std::vector<std::string> names, ChooseWeights(model, options));
  GR_ASSIGN(GraphBuilder g, GraphBuilder::Import(model, {names, options.training_mode}));
  std::vector<Ref> weights;
  for (const std::string& name : names) {
    GR_ASSIGN(weights.emplace_back(), g.Find(name));
  }
  GR_ASSIGN(const RowTotals rows, AddObjective(g, model, options, labels));
  const auto sum = [&](Ref x) { return g.Op("ReduceSum", {x}, {{"keepdims", 0}}); };
  const Ref count = g.Op("Max", {sum(rows.labels), g.Constant(Tensor::Scalar(1))});
  const Ref loss = g.Op("Div", {sum(rows.loss), count});
  const Ref rate = AddSchedule(g, options, steps);
  GR_ASSIGN(const Ref norm, g.Minimize(loss, weights, rate, options.optimizer));
  g.Output("loss", loss);
  if (options.optimizer.max_gradient_norm > 0) g.Output("gradient_norm", norm);
  g.Output("learning_rate", rate);
  return g.Build();
}

}  // namespace greenroom::runner
