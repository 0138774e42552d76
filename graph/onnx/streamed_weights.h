// Loading a model's weights straight from its file, to memory or to swap files.
#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <string_view>

#include "base/file.h"
#include "graph/tensor.h"

namespace greenroom {

inline constexpr Bytes kSmallestStreamedWeight = Bytes::KiB(64);

// The location of external data that lies in the model's own file. No path can be this.
inline constexpr std::string_view kOwnFile("\0", 1);

// Parses a model, but skips its large initializers, which become external data at kOwnFile. They
// must be read from this very `file`, whose path may lead to another by then. False if it is not a
// sound message.
bool ParseWithoutWeights(const InputFile& file, onnx::ModelProto& model);

// A large tensor gets pages of its own, which are huge and so quick to fill, and which go back to
// the system as soon as it has been packed.
Result<Tensor> ReadTensor(const InputFile& source, std::uint64_t offset, const TensorType& type);

// Copies a tensor piece by piece into a swap file in `folder`, and maps that. A mapping of `source`
// would be misaligned, and would raise a signal if someone shortened the file.
Result<Tensor> StreamTensor(const InputFile& source, std::uint64_t offset, const TensorType& type,
                            const std::string& folder);

}  // namespace greenroom
