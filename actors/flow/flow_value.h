// The values that pass between the steps of a block.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "graph/tensor/run_value.h"

namespace greenroom {

class HostTensors;

inline constexpr size_t kMaxSequenceLength = size_t{1} << 22;

// As a RunValue, but copies share a sequence, which only its last owner may change. Nobody changes
// the elements of a tensor.
using SharedSequence = std::shared_ptr<Sequence>;
// A stage's result that is still on its accelerator. It passes through control flow as it is, and
// whatever reads its elements gets a copy.
struct DeviceTensor {
  Tensor tensor;
  const HostTensors* host;
};
using FlowValue = std::variant<std::monostate, Tensor, SharedSequence, DeviceTensor>;
using FlowValues = std::vector<FlowValue>;

// Each refuses a value of another kind.
Result<Tensor> AsTensor(FlowValue value);
Result<SharedSequence> AsSequence(FlowValue value);
// The element of a tensor that has one.
Result<std::int64_t> AsInteger(const FlowValue& value);
Result<bool> AsCondition(const FlowValue& value);

// Refuses a tensor of another element type than the sequence's, and a length past the limit.
Status Insert(Sequence& sequence, size_t position, Tensor tensor);

// Element `index` along `axis`, without that axis.
Tensor Pick(const Tensor& tensor, size_t axis, std::int64_t index);

}  // namespace greenroom
