// GraphBuilder::Minimize: gradients, their accumulation and clipping, and the updates.

#include <algorithm>
#include <cmath>

#include "graph/gradients/backward.h"
#include "graph/graph_builder.h"
#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

using Exchange = Optimizer::Exchange;
using Ref = GraphBuilder::Ref;

struct Weight {
  Ref value;
  std::string name;
  TensorType type;
};

Status Check(const Optimizer& o) {
  for (const auto& [name, value] : {std::pair("beta1", o.beta1), std::pair("beta2", o.beta2)})
    GR_REQUIRE(value >= 0 && value < 1, "{} is {}, and must be at least 0 and below 1", name,
               value);
  for (const auto& [name, value] :
       {std::pair("weight_decay", o.weight_decay), std::pair("momentum", o.momentum),
        std::pair("epsilon", o.epsilon), std::pair("max_gradient_norm", o.max_gradient_norm)})
    GR_REQUIRE(value >= 0 && std::isfinite(value), "{} is {}, and must be finite and at least 0",
               name, value);
  GR_REQUIRE(o.accumulation_steps >= 1, "accumulation_steps is {}, and must be at least 1",
             o.accumulation_steps);
  GR_REQUIRE(o.exchange == Exchange::kGradients || o.accumulation_steps > 1,
             "without accumulation, ranks must exchange their gradients");
  return {};
}

// The rates are computed in the graph, in float64, so that a step needs nothing from the host but
// its learning rate.
class Updater {
 public:
  Updater(GraphBuilder& g, const Optimizer& optimizer, std::vector<Weight> weights, Ref rate)
      : g_(g), optimizer_(optimizer), weights_(std::move(weights)) {
    rate_ = Times(Cast(rate, DType::kFloat64), Number(1));
    const Ref before = State(weights_.front().name + ".steps", {DType::kFloat64, {1}});
    const Ref steps = g_.Assign(before, g_.Op("Add", {before, Number(1)}));
    const Ref share = g_.Op("Div", {steps, Number(period())});
    updates_ = g_.Op("Ceil", {share});
    is_due_ = g_.Op("Equal", {share, updates_});
  }

  // Returns the gradients' norm.
  Ref Apply(std::vector<Ref> gradients) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (optimizer_.exchange == Exchange::kGradients) gradients[i] = Averaged(gradients[i]);
      if (period() > 1) gradients[i] = Accumulated(weights_[i], gradients[i]);
    }
    Ref scale = Number(1 / period());
    const Ref norm = Times(Norm(gradients), scale);
    const Ref result = g_.Op("ReduceSum", {Cast(norm, DType::kFloat32)}, {{"keepdims", 0}});
    if (optimizer_.exchange == Exchange::kNothing) return result;
    if (optimizer_.max_gradient_norm > 0) {
      const Ref allowed =
          g_.Op("Div", {Number(optimizer_.max_gradient_norm), g_.Op("Add", {norm, Number(1e-6)})});
      scale = Times(scale, g_.Op("Min", {allowed, Number(1)}));
    }
    const Ref decaying = Rates(scale, optimizer_.weight_decay);
    const Ref spared = optimizer_.decay_only_matrices ? Rates(scale, 0) : decaying;
    // The last layers' gradients are ready first.
    for (size_t i = gradients.size(); i-- > 0;)
      Update(weights_[i], gradients[i], weights_[i].type.dims.size() > 1 ? decaying : spared);
    return result;
  }

 private:
  double period() const { return static_cast<double>(optimizer_.accumulation_steps); }
  bool is_adam() const { return optimizer_.kind == Optimizer::Kind::kAdamW; }

  Ref Vector(const std::vector<double>& values) {
    return g_.Constant(Tensor::From({std::ssize(values)}, values));
  }
  Ref Number(double value) { return Vector({value}); }
  Ref Times(Ref a, Ref b) { return g_.Op("Mul", {a, b}); }
  Ref OneMinus(Ref x) { return g_.Op("Sub", {Number(1), x}); }
  Ref Cast(Ref x, DType to) { return g_.Op("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}}); }

  // It starts as zeros, which take no memory in the model.
  Ref State(std::string name, const TensorType& type) {
    const Tensor zero = Tensor::Scalar(0, type.dtype);
    return g_.Variable(std::move(name), zero.View(zero.layout().BroadcastTo(type.dims)));
  }

  Ref Averaged(Ref x) { return g_.Op("ai.greenroom.AllReduce", {x}, {{"reduction", "mean"}}); }

  Ref Accumulated(const Weight& weight, Ref gradient) {
    const Ref before = State(weight.name + Optimizer::kSumSuffix, weight.type);
    Ref sum = g_.Op("Add", {before, gradient});
    if (optimizer_.exchange == Exchange::kNothing) return g_.Assign(before, sum);
    if (optimizer_.exchange == Exchange::kSums) sum = Averaged(sum);
    const Ref due = g_.Op("Squeeze", {is_due_});
    g_.Assign(before,
              g_.Op("Where", {due, g_.Constant(Tensor::Scalar(0, weight.type.dtype)), sum}));
    return sum;
  }

  Ref Norm(const std::vector<Ref>& gradients) {
    std::vector<Ref> squares(gradients.size());
    for (size_t i = 0; i < gradients.size(); ++i) {
      const Ref gradient = Cast(gradients[i], ComputeTypeFor(weights_[i].type.dtype));
      squares[i] = Cast(g_.Op("ReduceSumSquare", {gradient}, {{"keepdims", 0}}), DType::kFloat64);
    }
    return g_.Op("Sqrt", {g_.Op("Sum", squares)});
  }

  // As AdamRate and MomentumRate order them. Between two updates they are those that change
  // nothing.
  Ref Rates(Ref scale, double decay) {
    const Optimizer& o = optimizer_;
    const auto correction = [&](double beta) {
      return OneMinus(g_.Op("Pow", {Number(beta), updates_}));
    };
    std::vector<Ref> rates = {scale, Vector({decay, o.momentum, 1, 0}), rate_};
    std::vector<double> idle = {0, 0, 1, 0, 0, 0};
    if (is_adam()) {
      rates = {scale,
               Vector({0, 1 - o.beta1, o.beta2, 1 - o.beta2}),
               OneMinus(Times(rate_, Number(decay))),
               g_.Op("Div", {rate_, correction(o.beta1)}),
               g_.Op("Sqrt", {correction(o.beta2)}),
               Number(o.epsilon)};
      idle = {0, 0, 0, 1, 0, 1, 0, 1, 1};
    } else if (o.momentum == 0) {
      rates = {Times(scale, rate_), OneMinus(Times(rate_, Number(decay)))};
      idle = {0, 1};
    }
    const Ref joined = g_.Op("Concat", rates, {{"axis", 0}});
    return period() > 1 ? g_.Op("Where", {is_due_, joined, Vector(idle)}) : joined;
  }

  void Update(const Weight& weight, Ref gradient, Ref rates) {
    const auto state = [&](const char* suffix) { return State(weight.name + suffix, weight.type); };
    if (is_adam()) {
      g_.OpWithOutputs("ai.greenroom.AdamUpdate",
                       {weight.value, state(".exp_avg"), state(".exp_avg_sq"), gradient, rates}, 3);
    } else if (optimizer_.momentum > 0) {
      g_.OpWithOutputs("ai.greenroom.MomentumUpdate",
                       {weight.value, state(".momentum_buffer"), gradient, rates}, 2);
    } else {
      const DType wide = ComputeTypeFor(weight.type.dtype);
      const auto rate = [&](double i) {
        const Ref index = g_.Constant(Tensor::Scalar(i, DType::kInt64));
        return Cast(g_.Op("Gather", {rates, index}), wide);
      };
      Ref kept = Cast(weight.value, wide);
      if (optimizer_.weight_decay > 0) kept = Times(kept, rate(1));
      const Ref moved = g_.Op("Sub", {kept, Times(Cast(gradient, wide), rate(0))});
      g_.Assign(weight.value, Cast(moved, weight.type.dtype));
    }
  }

  GraphBuilder& g_;
  const Optimizer& optimizer_;
  std::vector<Weight> weights_;
  Ref rate_;
  Ref updates_;  // Their number, with the one that this step belongs to.
  Ref is_due_;
};

}  // namespace

std::vector<Ref> GraphBuilder::Gradients(Ref loss, const std::vector<Ref>& sources) {
  if (sources.empty()) return {};
  std::vector<Ref> inputs = {loss};
  for (const Ref source : sources) inputs.push_back(source);
  return OpWithOutputs(std::string(kGradientOp), inputs, sources.size());
}

Result<Ref> GraphBuilder::Minimize(Ref loss, const std::vector<Ref>& weights, Ref learning_rate,
                                   const Optimizer& optimizer) {
  GR_TRY(Check(optimizer));
  GR_REQUIRE(!weights.empty(), "there are no weights to train");
  GR_REQUIRE(ValueOf(loss) != nullptr && ValueOf(learning_rate) != nullptr,
             "the loss and the learning rate must be values of this builder");
  std::vector<Weight> described;
  for (const Ref weight : weights) {
    const Value* const value = ValueOf(weight);
    GR_REQUIRE(value != nullptr, "a weight is no value of this builder");
    GR_REQUIRE(value->kind == ValueKind::kVariable, "{} is no variable", Quoted(value->name));
    const DType dtype = value->type.dtype;
    // In float16, the squares of small gradients and epsilon are zero.
    GR_REQUIRE(dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kBFloat16,
               "{} is {}; weights that train are float32, float64 or bfloat16", Quoted(value->name),
               NameOf(dtype));
    described.push_back({weight, value->name, value->type});
  }
  std::vector<Ref> gradients = Gradients(loss, weights);
  return Updater(*this, optimizer, std::move(described), learning_rate).Apply(std::move(gradients));
}

}  // namespace greenroom
