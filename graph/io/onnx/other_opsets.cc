#include "graph/io/onnx/other_opsets.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/errors.h"
#include "graph/io/onnx/format_keys.h"
#include "graph/io/onnx/nested_graphs.h"
#include "graph/io/onnx/op_resolver.h"
#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

// The last one whose changes FromNewer knows. The linked library has no schemas past kNewestOpset.
constexpr int kLastKnownOpset = 29;
static_assert(kNewestOpset == 26, "FromNewer lists the changes since 26");

using Imports = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

bool FromOlder(const onnx::NodeProto& node, int opset) {
  return onnx::OpSchemaRegistry::Schema(node.op_type(), opset) ==
         onnx::OpSchemaRegistry::Schema(node.op_type(), kOldestOpset);
}

// Removes the attribute `name` if it `is_default`. Returns whether the node is without it.
bool DropDefault(onnx::NodeProto& node, const std::string& name,
                 bool (*is_default)(const onnx::AttributeProto&)) {
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, name, &onnx::AttributeProto::name);
  if (found == attributes.end()) return true;
  if (!is_default(*found)) return false;
  attributes.erase(found);
  return true;
}

// The other changes only admit more element types or ranks, which a definition here either handles
// as they specify or refuses. An op that is new is refused as any unknown one is.
bool FromNewer(onnx::NodeProto& node, int opset) {
  using Value = const onnx::AttributeProto&;
  const std::string& op = node.op_type();
  if (op == "Range")
    return DropDefault(node, "stash_type",
                       [](Value v) { return v.i() == onnx::TensorProto::FLOAT; });
  if (opset < 29) return true;
  if (op == "MeanVarianceNormalization")
    return DropDefault(node, "epsilon", [](Value v) { return v.f() == 1e-9F; });
  if (op == "Log1p" || op == "Expm1") node.set_domain(format_keys::kDomain);
  return op != "HammingWindow";  // Its coefficients changed.
}

Status Move(NodeProtos& nodes, Imports& imports, int opset) {
  if (opset >= kOldestOpset && opset <= kNewestOpset) return {};
  if (opset < 1 || opset > kLastKnownOpset) {
    return Unsupported(
        "it uses opset {}, and those up to {} are known; onnx.version_converter can convert it",
        opset, kLastKnownOpset);
  }
  const int nearest = std::clamp(opset, kOldestOpset, kNewestOpset);
  std::set<std::string> changed;
  for (onnx::NodeProto* const node : AllNodes(nodes)) {
    if (!IsDefaultDomain(node->domain())) continue;
    if (!(opset < nearest ? FromOlder(*node, opset) : FromNewer(*node, opset)))
      changed.insert(Printable(node->op_type()));
  }
  if (!changed.empty()) {
    return Unsupported(
        "unsupported ops: {}, which mean something else in opset {} than in {}; "
        "onnx.version_converter may convert them",
        Join(std::vector(changed.begin(), changed.end())), opset, nearest);
  }
  for (onnx::OperatorSetIdProto& entry : imports) {
    if (IsDefaultDomain(entry.domain())) entry.set_version(nearest);
  }
  return {};
}

}  // namespace

Status MoveToNearestOpset(onnx::ModelProto& model) {
  const int opset = DefaultOpset(model.opset_import(), kNewestOpset);
  GR_TRY(Move(*model.mutable_graph()->mutable_node(), *model.mutable_opset_import(), opset));
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    GR_TRY(Move(*function.mutable_node(), *function.mutable_opset_import(),
                DefaultOpset(function.opset_import(), opset))
               .In("function " + Quoted(function.name())));
  }
  return {};
}

}  // namespace greenroom
