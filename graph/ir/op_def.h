#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "graph/ir/attributes.h"
#include "graph/tensor/run_value.h"

namespace greenroom {

class OpContext;

// The versions of ONNX's default domain that the definitions follow.
inline constexpr int kOldestOpset = 7;
inline constexpr int kNewestOpset = 26;

// What an op means. `lower` checks a node's arguments, infers its output types and expresses it in
// kernel ops or in other ops.
struct OpDef {
  static constexpr size_t kMany = std::numeric_limits<size_t>::max();

  std::string name;  // "Conv", or "ai.greenroom.Assign" outside ONNX's default domain.
  size_t required_inputs = 1;
  size_t max_inputs = 1;
  std::function<Status(OpContext&)> lower;
  // The inputs from here on decide shapes, so their values must be known at compile time.
  size_t first_static_input = kMany;
  bool reads_only_shapes = false;

  // For an op whose outputs' sizes depend on data. `measure` runs first: it checks the node's
  // inputs and all its attributes, and returns `measures` values. `lower` finds those after the
  // node's own inputs, from index `max_inputs` on, and the first of them is known at compile time
  // there.
  std::function<Status(OpContext&)> measure;
  size_t measures = 0;
  size_t end_static_input = kMany;  // One past the last input that decides shapes.
  size_t run_time_input = kMany;    // One between those two that does not.

  enum class Kind : std::uint8_t {
    kPure,
    kOpaque,   // Equal inputs may give different outputs, so it is never folded.
    kOrdered,  // Opaque, and it has effects that must keep the graph's order.
    kFlow,  // Control flow, and ops on other values than tensors: actors run it, between programs.
  };
  Kind kind = Kind::kPure;
  // For an op of the last kind that works on strings or maps. `inputs` are as many as it takes.
  std::function<Result<std::vector<RunValue>>(const Attributes&,
                                              const std::vector<RunValue>& inputs)>
      on_host;
  size_t host_outputs = 1;
  bool is_custom = false;

  bool IsStatic(size_t input) const {
    return input >= first_static_input && input < end_static_input && input != run_time_input;
  }
};

// The two halves of an op that has a `measure`, as ops of their own.
std::pair<std::shared_ptr<const OpDef>, std::shared_ptr<const OpDef>> SplitAtMeasure(
    const OpDef& def);

// The built-in definition of `name`, or null.
std::shared_ptr<const OpDef> FindOp(std::string_view name);
std::vector<std::string> BuiltInOpNames();

}  // namespace greenroom
