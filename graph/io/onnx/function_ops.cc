// Installs the OpLibrary: a node that is built in code then means what it would in a file.

#include "base/errors.h"
#include "base/library_call.h"
#include "graph/io/onnx/node_writer.h"
#include "graph/io/onnx/op_resolver.h"
#include "graph/ir/op_library.h"

namespace greenroom {
namespace {

Result<std::shared_ptr<const OpDef>> Define(const Node& node) {
  const LibraryCall call;
  GR_TRY(call.Check());
  onnx::ModelProto model;
  onnx::NodeProto& proto = *model.mutable_graph()->add_node();
  std::vector<PendingTensor> tensors;
  WriteOp(node, proto, tensors);
  for (size_t i = 0; i < node.inputs.size(); ++i)
    proto.add_input(node.inputs[i].valid() ? Format("input{}", i) : "");
  for (size_t i = 0; i < node.outputs.size(); ++i) proto.add_output(Format("output{}", i));
  const auto resolver = std::make_shared<OpResolver>(model, node.opset, "");
  if (!proto.domain().empty() || !resolver->CheckSupport(model.graph()).ok()) return nullptr;
  Node resolved;
  GR_TRY(resolver->Resolve(proto, node.opset, resolved));
  return resolved.def;
}

[[maybe_unused]] const bool kInstalled = InstallOpLibrary(Define);

}  // namespace
}  // namespace greenroom
