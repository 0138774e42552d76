#pragma once

#include <map>
#include <span>
#include <vector>

#include "graph/ir/op_context.h"

namespace greenroom {

// Collects what the readers of each value add to its gradient.
class GradientSums {
 public:
  // The gradient of a slice.
  struct Part {
    size_t axis = 0;
    Dim start;
    ValueId gradient;
  };

  // Gradients are wanted for the floating-point values that depend on `sources`.
  GradientSums(OpContext& op, std::span<const ValueId> sources);

  bool Wants(ValueId value) const { return value.valid() && wanted_[value]; }
  bool Has(ValueId value) const { return sums_[value].valid() || parts_.contains(value); }

  void Add(ValueId value, ValueId gradient);
  // Parts wait to be joined. Padding each to the whole would be quadratic in the steps of a
  // recurrent layer.
  void AddPart(ValueId value, Part part) { parts_[value].push_back(part); }
  // Once all readers have added theirs. It is invalid if none has.
  ValueId Total(ValueId value);

 private:
  // Joins those of the sorted `parts` that do not overlap, and returns the others.
  std::vector<Part> AddJoined(ValueId value, const std::vector<Part>& parts);

  OpContext& op_;
  IdVector<ValueId, bool> wanted_;
  IdVector<ValueId, ValueId> sums_;
  std::map<ValueId, std::vector<Part>> parts_;
};

}  // namespace greenroom
