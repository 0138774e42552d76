#pragma once

#include <onnx/onnx_pb.h>

#include <set>
#include <string>

#include "graph/io/onnx/op_resolver.h"
#include "graph/io/onnx/weight_reader.h"
#include "graph/ir/graph.h"
#include "graph/ir/precompiled.h"

namespace greenroom {

struct ImportSettings {
  const OpResolver& resolver;
  const std::string& file;
  WeightReader& weights;
  const std::set<std::string>& given_inputs;  // As in LoadOptions.
  // Gets a saved executable's packed weights. If it is null, they are not read.
  Precompiled* precompiled = nullptr;
};

// A Model's graph, not yet validated, with its subgraphs and with the model's functions inlined.
// `proto` has passed OpResolver::CheckSupport, which bounds its size and depth. Its initializers
// are emptied on the way, so that the weights are never held twice.
Result<Graph> ImportGraph(onnx::GraphProto& proto, int opset, const ImportSettings& settings);

}  // namespace greenroom
