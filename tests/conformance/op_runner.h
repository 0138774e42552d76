// Runs one kernel on one device, between guard bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"
#include "graph/ir/graph.h"

namespace greenroom {

// A kernel op and its operands, which reach the device in the layouts and at the offsets they have
// here unless the kernel asks for others.
struct OpCase {
  std::string_view op;
  std::vector<std::optional<Tensor>> inputs;
  TensorType output;
  Attributes attributes;
  Expression expression;
  size_t in_place = 0;
  std::vector<TensorType> more_outputs;

  std::vector<TensorType> outputs() const;
  std::string ToString() const;
};

struct OpOutcome {
  Result<std::vector<Tensor>> outputs;  // Or the error of the launch or of the stream.
  KernelPlan plan;
};

bool Supports(const Device& device, const OpCase& op);

// The test fails if the kernel cannot be built, or writes anywhere but its outputs and workspace.
// With `reuse`, that output overwrites that input, as CanReuse must allow.
OpOutcome RunGuarded(Device& device, Stream& stream, const OpCase& op,
                     std::optional<Reuse> reuse = {});

// Whether a scheduler could take up the plan's offer.
bool CanReuse(const OpCase& op, const KernelPlan& plan, const Reuse& reuse);

}  // namespace greenroom
