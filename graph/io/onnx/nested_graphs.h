// A walk over the subgraphs in the attributes of nodes. Protobuf's parser bounds its depth.
#pragma once

#include <onnx/onnx_pb.h>

#include <vector>

namespace greenroom {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Appends the graphs under `nodes`, at any depth.
inline void CollectGraphs(NodeProtos& nodes, std::vector<onnx::GraphProto*>& graphs) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      graphs.push_back(attribute.mutable_g());
      CollectGraphs(*attribute.mutable_g()->mutable_node(), graphs);
    }
  }
}

// `nodes` and those of the graphs under them.
inline std::vector<onnx::NodeProto*> AllNodes(NodeProtos& nodes) {
  std::vector<onnx::GraphProto*> graphs;
  CollectGraphs(nodes, graphs);
  std::vector<onnx::NodeProto*> all(nodes.pointer_begin(), nodes.pointer_end());
  for (onnx::GraphProto* const graph : graphs) {
    NodeProtos& inner = *graph->mutable_node();
    all.insert(all.end(), inner.pointer_begin(), inner.pointer_end());
  }
  return all;
}

}  // namespace greenroom
