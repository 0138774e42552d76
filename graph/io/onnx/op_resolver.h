#pragma once

#include <onnx/onnx_pb.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/io/onnx/schema_cache.h"
#include "graph/ir/custom_op.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"

namespace greenroom {

// Finds what a node of an ONNX file means: one of the host's ops, one of the model's functions, a
// built-in definition, or else the op's function body in the ONNX library. The definitions that it
// makes keep it alive.
class OpResolver : public std::enable_shared_from_this<OpResolver> {
 public:
  // Takes the functions out of `model`. `opset` is the model's version of the default domain.
  OpResolver(onnx::ModelProto& model, int opset, std::string file,
             const std::vector<CustomOp>& custom_ops = {});

  // Refuses a graph with ops that cannot run, and names them all.
  Status CheckSupport(const onnx::GraphProto& graph) const;

  // The model's function that `node` calls, if any. The importer inlines those.
  const onnx::FunctionProto* LocalFunction(const onnx::NodeProto& node) const;

  // Checks any other `proto` against its schema, and fills in `node`'s op, def, opset and
  // attributes.
  Status Resolve(const onnx::NodeProto& proto, int opset, Node& node) const;

  // Whether ONNX's function body for `op`, in the default domain, uses only ops that can run.
  bool RunsThroughFunctionBody(const std::string& op) const;

 private:
  class Survey;

  const onnx::OpSchema* SchemaOf(const onnx::NodeProto& node, int opset) const;
  std::shared_ptr<const OpDef> CustomOpFor(const onnx::NodeProto& node) const;
  Status Inline(OpContext& op, const onnx::NodeProto& call, const onnx::FunctionProto& body,
                int opset) const;

  int opset_;
  std::string file_;
  std::map<std::string, onnx::FunctionProto> functions_;
  std::map<std::string, std::shared_ptr<const OpDef>> custom_ops_;
  SchemaCache schemas_;
};

// `node`, a part of `body`, with its references to the attributes of `call` replaced.
onnx::NodeProto BindAttributes(onnx::NodeProto node, const onnx::NodeProto& call,
                               const onnx::FunctionProto& body);

bool IsDefaultDomain(const std::string& domain);
// The version of the default domain among `imports`, or `otherwise`.
int DefaultOpset(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports,
                 int otherwise);

}  // namespace greenroom
