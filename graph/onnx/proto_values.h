// From ONNX's protobuf messages to tensors and attributes.
#pragma once

#include <onnx/onnx_pb.h>

#include <string>

#include "base/file.h"
#include "base/status.h"
#include "graph/attributes.h"

namespace greenroom {

// Parses the file at `path` into `message`. `what` is how an error calls such a file.
Status ParseProtoFile(const std::string& path, std::string_view what,
                      google::protobuf::MessageLite& message);

Result<DType> ImportDType(int number);

// `file` is the one that the message came from, beside which its external data must lie. With a
// `swap_directory`, large external data goes into a file there instead of memory. `own` is the open
// `file`, if ParseWithoutWeights made the message.
Result<Tensor> ImportTensor(const onnx::TensorProto& proto, const std::string& file,
                            const std::string& swap_directory = "", const InputFile* own = nullptr);
// With `skips_graphs`, it leaves out those that are graphs or types.
Result<Attributes> ImportAttributes(const onnx::NodeProto& node, const std::string& file,
                                    bool skips_graphs);

}  // namespace greenroom
