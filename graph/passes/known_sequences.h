#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/op_context.h"

namespace greenroom {

// Sequences and optionals whose lengths compilation knows. In the kernel graph, each is a constant
// that no node reads. An optional that holds something is that thing itself.
class KnownSequences {
 public:
  using Values = std::vector<ValueId>;

  explicit KnownSequences(Emitter& emit) : emit_(emit) {}

  bool IsTensor(ValueId value) const {
    return !items_.contains(value) && (!value.valid() || value != nothing_);
  }
  Result<ValueId> Make(Values items);
  // It stays valid.
  Result<const Values*> Items(ValueId sequence) const;
  // The one integer or truth value in `value`, with a guard if it follows from open sizes.
  Result<std::int64_t> Number(ValueId value, std::string_view what) const;

  Result<Values> Unstack(ValueId whole, std::int64_t axis);
  Result<ValueId> Stack(OpContext& op, Values items, std::int64_t axis) const;

  // One of ONNX's ops on sequences or optionals that has no subgraph.
  Status Lower(const std::string& name, OpContext& op);

 private:
  Status RequireTensors(const Values& values) const;
  Result<Values> Split(OpContext& op);
  Result<ValueId> OnOptional(const std::string& name, OpContext& op);
  Result<ValueId> OnSequence(const std::string& name, OpContext& op);

  Emitter& emit_;
  std::map<ValueId, Values> items_;
  ValueId nothing_;         // The empty optional.
  std::int64_t spent_ = 0;  // The items of all that were made.
};

}  // namespace greenroom
