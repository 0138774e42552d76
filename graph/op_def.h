#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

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
};

// The built-in definition of `name`, or null.
std::shared_ptr<const OpDef> FindOp(std::string_view name);
std::vector<std::string> BuiltInOpNames();

}  // namespace greenroom
