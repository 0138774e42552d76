// From ONNX's protobuf messages to tensors and attributes.
#pragma once

#include <onnx/onnx_pb.h>

#include <string>

#include "base/status.h"
#include "graph/attributes.h"

namespace greenroom {

// Parses the file at `path` into `message`. `what` is how an error calls such a file.
Status ParseProtoFile(const std::string& path, std::string_view what,
                      google::protobuf::MessageLite& message);

// The folder in which the external data of the file at `path` must lie.
std::string FolderOf(const std::string& path);

Result<DType> ImportDType(int number);
Result<Tensor> ImportTensor(const onnx::TensorProto& proto, const std::string& folder);
Result<Attributes> ImportAttributes(const onnx::NodeProto& node, const std::string& folder);

}  // namespace greenroom
