// A node's op and attributes, as ONNX spells them.
#pragma once

#include <onnx/onnx_pb.h>

#include <vector>

#include "graph/io/onnx/weights_file.h"
#include "graph/ir/graph.h"

namespace greenroom {

// The data of a tensor of numbers is left to `pending`.
void WriteTensor(const Tensor& value, onnx::TensorProto& proto,
                 std::vector<PendingTensor>& pending);

// A custom op whose name has no domain gets the domain "custom".
void WriteOp(const Node& node, onnx::NodeProto& proto, std::vector<PendingTensor>& pending);

// Checks `proto`, which stands for `node`, as reading will in a model of `opset`.
Status VerifyNode(const Node& node, const onnx::NodeProto& proto, int opset);

// Imports the domains of all nodes of `model`, each in a version that has them.
void ImportDomains(onnx::ModelProto& model);

}  // namespace greenroom
