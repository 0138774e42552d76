// Checkpoints: safetensors files whose metadata holds a version, a step and a checksum.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/function_ref.h"
#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// Asks `value_of` for one tensor at a time, so that only one has to be in host memory.
Status WriteCheckpointFile(const std::string& path, std::int64_t step, std::int64_t batches,
                           const std::map<std::string, TensorType>& types,
                           FunctionRef<Result<Tensor>(const std::string& name)> value_of);

// Gives `take` one tensor at a time, fills `batches`, and returns the step. It refuses a file of
// ours in which any byte has changed, but only at the end. Another tool's has no checksum, and its
// step is 0.
using TakeTensor = FunctionRef<Status(const std::string& name, const Tensor& value)>;
Result<std::int64_t> ReadCheckpointFile(const std::string& path, TakeTensor take,
                                        std::int64_t& batches);

}  // namespace greenroom
