// Finds the functions that exporters spell out. Products are compared as a coefficient and a set of
// factors, so the order in which a model multiplies does not matter.

#include "graph/passes/recognize_functions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"
#include "graph/passes/patterns.h"

namespace greenroom {
namespace {

constexpr double kTanhScale = 0.7978845608028654;  // sqrt(2 / pi)
constexpr double kTanhCubic = 0.044715;

// Within the rounding of a few float32 constants.
bool Near(double value, double wanted) { return std::abs(value - wanted) <= 2e-7 * wanted; }

// A value as a product. The steps between are read by nothing else.
class Monomial {
 public:
  Monomial(const Patterns& patterns, ValueId value) { Expand(patterns, value, 0); }

  double coefficient() const { return coefficient_; }
  size_t degree() const { return degree_; }
  ValueId factor(size_t i) const { return factors_[i]; }
  // Whether it is coefficient * x ^ degree.
  bool Is(double coefficient, ValueId x, size_t degree) const {
    return Near(coefficient_, coefficient) && degree_ == degree &&
           std::all_of(factors_.begin(), factors_.begin() + degree,
                       [&](ValueId f) { return f == x; });
  }

 private:
  static constexpr int kMostDepth = 4;

  void Expand(const Patterns& patterns, ValueId value, int depth) {
    if (depth == 0 || (depth < kMostDepth && patterns.uses(value) == 1)) {
      if (const auto split = patterns.SplitFactor(value)) {
        coefficient_ *= split->scalar;
        return Expand(patterns, split->operand, depth + 1);
      }
      if (const Node* const product = patterns.Producer(value, Opcode::kMul)) {
        for (const ValueId input : product->inputs) Expand(patterns, input, depth + 1);
        return;
      }
    }
    factors_[degree_++] = value;
  }

  double coefficient_ = 1;
  size_t degree_ = 0;
  std::array<ValueId, 1 << kMostDepth> factors_;
};

// The operand of `opcode` in 1 + opcode(operand).
ValueId InsideOnePlus(const Patterns& patterns, ValueId value, Opcode opcode) {
  const auto sum = patterns.SplitScalar(value, Opcode::kAdd);
  const Node* const node =
      sum && sum->scalar == 1 ? patterns.Producer(sum->operand, opcode) : nullptr;
  return node != nullptr ? node->inputs[0] : ValueId();
}

// kTanhScale * (x + kTanhCubic * x^3), or kTanhScale * x * (1 + kTanhCubic * x^2).
bool IsTanhArgument(const Patterns& patterns, ValueId value, ValueId x) {
  const Monomial outer(patterns, value);
  if (!Near(outer.coefficient(), kTanhScale) || outer.degree() > 2) return false;
  for (size_t i = 0; i < 2; ++i) {
    if (outer.degree() == 1) {
      const Node* const sum = patterns.Producer(outer.factor(0), Opcode::kAdd);
      if (sum != nullptr && sum->inputs[i] == x &&
          Monomial(patterns, sum->inputs[1 - i]).Is(kTanhCubic, x, 3)) {
        return true;
      }
    } else if (outer.factor(i) == x) {
      const auto sum = patterns.SplitScalar(outer.factor(1 - i), Opcode::kAdd);
      return sum && sum->scalar == 1 && Monomial(patterns, sum->operand).Is(kTanhCubic, x, 2);
    }
  }
  return false;
}

// The function of x that is coefficient * x * gate.
std::optional<Instruction> GatedBy(const Patterns& patterns, double coefficient, ValueId x,
                                   ValueId gate) {
  if (Near(coefficient, 0.5)) {
    const ValueId in_erf = InsideOnePlus(patterns, gate, Opcode::kErf);
    if (in_erf.valid() && Monomial(patterns, in_erf).Is(1 / std::numbers::sqrt2, x, 1)) {
      return Instruction{Opcode::kGelu};
    }
    const ValueId in_tanh = InsideOnePlus(patterns, gate, Opcode::kTanh);
    if (in_tanh.valid() && IsTanhArgument(patterns, in_tanh, x))
      return Instruction{Opcode::kGeluTanh};
  }
  if (coefficient != 1) return std::nullopt;
  if (const Node* const sigmoid = patterns.Producer(gate, Opcode::kSigmoid)) {
    if (sigmoid->inputs[0] == x) return Instruction{.opcode = Opcode::kSwish, .alpha = 1};
    const auto scaled = patterns.SplitScalar(sigmoid->inputs[0], Opcode::kMul);
    if (scaled && scaled->operand == x) {
      return Instruction{.opcode = Opcode::kSwish, .alpha = static_cast<float>(scaled->scalar)};
    }
  }
  if (const Node* const ramp = patterns.Producer(gate, Opcode::kHardSigmoid)) {
    const Instruction& instruction = ramp->expression.code[0];
    if (ramp->inputs[0] == x && Near(instruction.alpha, 1.0 / 6) && instruction.beta == 0.5F) {
      return Instruction{Opcode::kHardSwish};
    }
  }
  return std::nullopt;
}

std::optional<Node> Activation(const Patterns& patterns, ValueId result) {
  const Monomial product(patterns, result);
  for (size_t i = 0; product.degree() == 2 && i < 2; ++i) {
    const ValueId x = product.factor(i);
    const ValueId gate = product.factor(1 - i);
    if (patterns.uses(gate) != 1) continue;
    if (const auto instruction = GatedBy(patterns, product.coefficient(), x, gate)) {
      return Node{.op = std::string(kernel_op::kElementwise),
                  .inputs = {x},
                  .expression = {DType::kFloat32, 1, {*instruction}}};
    }
  }
  return std::nullopt;
}

// The operand of a mean over the last axis.
ValueId InsideRowMean(const Patterns& patterns, ValueId value) {
  const Node* const mean = patterns.Producer(value, kernel_op::kReduce);
  if (mean == nullptr || mean->Int("reduction") != static_cast<std::int64_t>(Reduction::kMean)) {
    return {};
  }
  const Dims last = {std::ssize(patterns.graph().type(value).dims) - 1};
  return mean->Ints("axes") == last ? mean->inputs[0] : ValueId();
}

// centered / deviation, where centered = x - mean(x) and deviation = sqrt(mean(centered^2) + e).
std::optional<Node> Normalization(const Patterns& patterns, ValueId centered, ValueId deviation) {
  const Node* const difference = patterns.Producer(centered, Opcode::kSub);
  const Node* const root = patterns.Producer(deviation, Opcode::kSqrt);
  if (difference == nullptr || root == nullptr) return std::nullopt;
  const ValueId x = difference->inputs[0];
  const auto variance = patterns.SplitScalar(root->inputs[0], Opcode::kAdd);
  if (!variance || InsideRowMean(patterns, difference->inputs[1]) != x) return std::nullopt;
  const ValueId squares = InsideRowMean(patterns, variance->operand);
  if (!squares.valid() || !Monomial(patterns, squares).Is(1, centered, 2)) return std::nullopt;
  return Node{.op = std::string(kernel_op::kLayerNorm),
              .inputs = {x, {}, {}},
              .attributes = {{"epsilon", static_cast<float>(variance->scalar)}}};
}

std::optional<Node> Normalization(const Patterns& patterns, ValueId result) {
  if (const Node* const quotient = patterns.Producer(result, Opcode::kDiv)) {
    return Normalization(patterns, quotient->inputs[0], quotient->inputs[1]);
  }
  const Node* const product = patterns.Producer(result, Opcode::kMul);
  for (size_t i = 0; product != nullptr && i < 2; ++i) {
    const Node* const reciprocal = patterns.Producer(product->inputs[i], Opcode::kReciprocal);
    const Node* const quotient = patterns.Producer(product->inputs[i], Opcode::kDiv);
    if (reciprocal != nullptr ||
        (quotient != nullptr && patterns.Scalar(quotient->inputs[0]) == 1)) {
      const ValueId deviation = (reciprocal != nullptr ? reciprocal : quotient)->inputs.back();
      return Normalization(patterns, product->inputs[1 - i], deviation);
    }
  }
  return std::nullopt;
}

// LayerNorm(x) * scale + bias.
std::optional<Node> ScaledNormalization(const Patterns& patterns, const Node& sum) {
  const Graph& graph = patterns.graph();
  const TensorType& type = graph.type(sum.outputs[0]);
  const auto is_row = [&](ValueId value) {
    const TensorType& row = graph.type(value);
    return row.dtype == type.dtype && row.dims.size() == 1 &&
           KnownEqual(graph.shape(value)[0], graph.shape(sum.outputs[0]).back());
  };
  for (size_t i = 0; i < 2; ++i) {
    const Node* const product = patterns.SoleProducer(sum.inputs[i], Opcode::kMul);
    for (size_t j = 0; product != nullptr && j < 2; ++j) {
      const Node* const norm = patterns.SoleProducer(product->inputs[j], kernel_op::kLayerNorm);
      if (norm == nullptr || norm->inputs[1].valid() || !is_row(product->inputs[1 - j]) ||
          !is_row(sum.inputs[1 - i])) {
        continue;
      }
      Node scaled = *norm;
      scaled.inputs = {norm->inputs[0], product->inputs[1 - j], sum.inputs[1 - i]};
      return scaled;
    }
  }
  return std::nullopt;
}

std::optional<Node> Recognize(const Patterns& patterns, ValueId result) {
  if (const Node* const sum = patterns.Producer(result, Opcode::kAdd)) {
    return ScaledNormalization(patterns, *sum);
  }
  std::optional<Node> function = Activation(patterns, result);
  return function ? function : Normalization(patterns, result);
}

}  // namespace

std::optional<Node> RecognizeFunction(const Patterns& patterns, const Node& node) {
  const Graph& graph = patterns.graph();
  // In another type, the constants and the steps between round differently.
  if (node.op != kernel_op::kElementwise || graph.type(node.outputs[0]).dtype != DType::kFloat32)
    return std::nullopt;
  std::optional<Node> function = Recognize(patterns, node.outputs[0]);
  if (!function || !graph.SameType(function->inputs[0], node.outputs[0])) return std::nullopt;
  function->name = node.name;
  function->outputs = node.outputs;
  return function;
}

size_t RecognizeFunctions(Graph& graph, Supports supports) {
  const Patterns patterns(graph);
  size_t recognized = 0;
  for (Node& node : graph.nodes) {
    std::optional<Node> function = RecognizeFunction(patterns, node);
    if (!function || !supports(graph, *function)) continue;
    node = *std::move(function);
    ++recognized;
  }
  if (recognized > 0) RemoveDeadCode(graph);
  return recognized;
}

}  // namespace greenroom
