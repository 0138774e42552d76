#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/ir/graph.h"

namespace greenroom {

// Asks how the values of a kernel graph are computed. Nodes may
// be rewritten meanwhile, as long as each keeps its place and its outputs; the counts of readers
// stay those of the start.
class Patterns {
 public:
  explicit Patterns(const Graph& graph)
      : graph_(graph), producers_(graph.Producers()), uses_(graph.UseCounts()) {}

  const Graph& graph() const { return graph_; }
  std::uint32_t uses(ValueId value) const { return uses_[value]; }

  // The node that computes `value`, if it is of this kind, and neither updates a variable nor has
  // control edges. An elementwise one must be this one instruction, on its inputs in their order.
  const Node* Producer(ValueId value, std::string_view op) const;
  const Node* Producer(ValueId value, Opcode opcode) const;
  // Likewise, if `value` has one reader.
  template <class Kind>
  const Node* SoleProducer(ValueId value, Kind kind) const {
    return uses_[value] == 1 ? Producer(value, kind) : nullptr;
  }

  // The number that a floating-point constant repeats.
  std::optional<double> Scalar(ValueId value) const;

  struct WithScalar {
    ValueId operand;
    double scalar;
  };
  // For the sum or product of a scalar and an operand of the result's type.
  std::optional<WithScalar> SplitScalar(ValueId value, Opcode opcode) const;
  // For such a product, or a quotient by a scalar, whose factor is finite and not zero.
  std::optional<WithScalar> SplitFactor(ValueId value) const;

 private:
  const Graph& graph_;
  const IdVector<ValueId, NodeId> producers_;
  const IdVector<ValueId, std::uint32_t> uses_;
};

}  // namespace greenroom
