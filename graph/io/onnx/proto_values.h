// From ONNX's protobuf messages to tensors and attributes.
#pragma once

#include <onnx/onnx_pb.h>

#include <string>

#include "base/status.h"
#include "graph/io/onnx/weight_reader.h"
#include "graph/ir/attributes.h"

namespace greenroom {

// Parses `file` into `message`. `what` is how an error calls such a file.
Status ParseProtoFile(const InputFile& file, std::string_view what,
                      google::protobuf::MessageLite& message);

Result<DType> ImportDType(int number);

// `file` is the one that the message came from, beside which its external data must lie. It is
// empty for a message from memory, which can have none.
Result<Tensor> ImportTensor(const onnx::TensorProto& proto, const std::string& file);
// The elements may arrive only when `reader` finishes.
Result<Tensor> ImportTensor(const onnx::TensorProto& proto, const std::string& file,
                            WeightReader& reader);
// With `skips_graphs`, it leaves out those that are graphs or types.
Result<Attributes> ImportAttributes(const onnx::NodeProto& node, const std::string& file,
                                    bool skips_graphs);

}  // namespace greenroom
