// Reverse-mode differentiation. Its rules are for kernel ops, so an op has a gradient as soon as
// what it lowers to has one, and for any shapes that it lowers for.
#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/passes/patterns.h"

namespace greenroom {

inline constexpr std::string_view kGradientOp = "ai.greenroom.Gradient";

class GradientSums;

// What a rule sees of one node on the way back. The node has no epilogue, and at least one of its
// outputs has a gradient.
class Backward {
 public:
  Backward(OpContext& op, const Patterns& forward, const Node& node, GradientSums& sums);

  OpContext& op() const { return op_; }
  Emitter& emit() const { return op_.emit(); }
  const Node& node() const { return node_; }
  // For the values that were there before the gradients.
  const Patterns& forward() const { return forward_; }

  ValueId in(size_t i) const { return i < node_.inputs.size() ? node_.inputs[i] : ValueId(); }
  ValueId out(size_t i = 0) const { return node_.outputs[i]; }
  Shape dims(ValueId value) const { return emit().dims(value); }
  // Invalid for an output that the loss does not depend on.
  ValueId dy(size_t i = 0) const { return dy_[i]; }
  ValueId DyOrZeros(size_t i) const;
  // For a rule that covers the first output alone.
  Status RequireOnlyFirstOutput() const;

  // Whether input `i` depends on something whose gradient was asked for.
  bool wants(size_t i) const;
  // Adds to the gradient of input `i`, if it is wanted. `gradient` is summed over the axes along
  // which the input was broadcast, and cast to the input's type.
  void Give(size_t i, ValueId gradient);
  // Likewise for the elements of input 0 from `start` on, along `axis`.
  void GivePart(size_t axis, Dim start, ValueId gradient);

  // One of the node's gradient kernels, with the node's attributes.
  std::vector<ValueId> Kernels(std::string_view op, std::vector<ValueId> inputs,
                               const std::vector<SymbolicType>& outputs) const;
  // Gives input `i` the result of one of those.
  void GiveKernel(size_t i, std::string_view op, std::vector<ValueId> inputs);
  // The sum over `axes`, which stay.
  ValueId Sum(ValueId x, const Dims& axes) const;

 private:
  OpContext& op_;
  const Patterns& forward_;
  const Node& node_;
  GradientSums& sums_;
  std::vector<ValueId> dy_;
};

using GradientRules = std::map<std::string_view, std::function<Status(Backward&)>>;

GradientRules ElementwiseRules();
GradientRules IndexRules();
GradientRules LayerRules();
GradientRules RecurrentRules();
GradientRules ReduceRules();
GradientRules SamplingRules();
GradientRules ScatterRules();
GradientRules SignalRules();
// For the nodes that have a kernel of the host's.
Status CustomRule(Backward& back);

}  // namespace greenroom
