// Leaves a model's weights in its file, for a WeightReader to fetch.
#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/file.h"

namespace greenroom {

inline constexpr Bytes kSmallestStreamedWeight = Bytes::KiB(64);

// The location of external data that lies in the model's own file. No path can be this.
inline constexpr std::string_view kOwnFile("\0", 1);

// Parses a model, but skips its large initializers, which become external data at kOwnFile. They
// must be read from this very `file`, whose path may lead to another by then. False if it is not a
// sound message.
bool ParseWithoutWeights(const InputFile& file, onnx::ModelProto& model);

}  // namespace greenroom
