#include "graph/io/onnx/node_writer.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/errors.h"
#include "graph/io/onnx/nested_graphs.h"
#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

void WriteAttribute(const Attribute& value, onnx::AttributeProto& proto,
                    std::vector<PendingTensor>& pending) {
  if (const auto* const integer = std::get_if<std::int64_t>(&value)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* const number = std::get_if<float>(&value)) {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(*number);
  } else if (const auto* const text = std::get_if<std::string>(&value)) {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* const integers = std::get_if<Dims>(&value)) {
    proto.set_type(onnx::AttributeProto::INTS);
    proto.mutable_ints()->Add(integers->begin(), integers->end());
  } else if (const auto* const numbers = std::get_if<std::vector<float>>(&value)) {
    proto.set_type(onnx::AttributeProto::FLOATS);
    proto.mutable_floats()->Add(numbers->begin(), numbers->end());
  } else if (const auto& tensor = std::get<Tensor>(value); tensor.dtype() == DType::kString &&
                                                           proto.name() != "value" &&
                                                           !proto.name().ends_with("_tensor")) {
    proto.set_type(onnx::AttributeProto::STRINGS);
    for (std::string& item : tensor.ToStrings()) proto.add_strings(std::move(item));
  } else {
    proto.set_type(onnx::AttributeProto::TENSOR);
    WriteTensor(tensor, *proto.mutable_t(), pending);
  }
}

// A list of strings is held as one.
void SplitAtCommas(onnx::AttributeProto& proto) {
  if (!proto.has_s()) return;
  for (const auto part : std::views::split(proto.s(), ','))
    proto.add_strings(std::string(part.begin(), part.end()));
  proto.clear_s();
  proto.set_type(onnx::AttributeProto::STRINGS);
}

Status Verify(const onnx::OpSchema& schema, const onnx::NodeProto& proto) {
  return CatchExceptions([&] {
    schema.Verify(proto);
    return Status();
  });
}

int VersionFor(const std::string& domain, const std::vector<const onnx::NodeProto*>& nodes) {
  const auto& known = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto range = known.find(domain);
  for (int version = range == known.end() ? 1 : range->second.second; version > 1; --version) {
    const auto is_valid = [&](const onnx::NodeProto* node) {
      const auto* const schema = onnx::OpSchemaRegistry::Schema(node->op_type(), version, domain);
      return schema != nullptr && Verify(*schema, *node).ok();
    };
    if (std::ranges::all_of(nodes, is_valid)) return version;
  }
  return 1;
}

}  // namespace

void WriteTensor(const Tensor& value, onnx::TensorProto& proto,
                 std::vector<PendingTensor>& pending) {
  proto.set_data_type(static_cast<int>(value.dtype()));
  proto.mutable_dims()->Add(value.dims().begin(), value.dims().end());
  for (std::string& text : value.ToStrings()) proto.add_string_data(std::move(text));
  if (value.dtype() != DType::kString) pending.push_back({&proto, value});
}

void WriteOp(const Node& node, onnx::NodeProto& proto, std::vector<PendingTensor>& pending) {
  const size_t dot = node.op.rfind('.');
  proto.set_op_type(node.op.substr(dot + 1));
  if (dot != std::string::npos) {
    proto.set_domain(node.op.substr(0, dot));
  } else if (node.def != nullptr && node.def->is_custom) {
    proto.set_domain("custom");
  }
  for (const auto& [name, value] : node.attributes) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    WriteAttribute(value, attribute, pending);
    if (name == "activations" && proto.domain().empty()) SplitAtCommas(attribute);
  }
}

Status VerifyNode(const Node& node, const onnx::NodeProto& proto, int opset) {
  if (!proto.domain().empty()) return {};
  const onnx::OpSchema* const schema = onnx::OpSchemaRegistry::Schema(node.op, opset);
  if (schema != onnx::OpSchemaRegistry::Schema(node.op, node.opset)) {
    return Unsupported("it follows opset {}, and means something else in the model's opset {}",
                       node.opset, opset);
  }
  const Status verified = schema != nullptr ? Verify(*schema, proto) : Status();
  if (verified.ok()) return {};
  return InvalidArgument("it is not valid in ONNX's opset {}: {}", opset, verified.message());
}

void ImportDomains(onnx::ModelProto& model) {
  std::map<std::string, std::vector<const onnx::NodeProto*>> by_domain;
  for (const onnx::NodeProto* const node : AllNodes(*model.mutable_graph()->mutable_node()))
    by_domain[node->domain()].push_back(node);
  for (const onnx::OperatorSetIdProto& known : model.opset_import())
    by_domain.erase(known.domain());
  for (const auto& [domain, nodes] : by_domain) {
    onnx::OperatorSetIdProto& imported = *model.add_opset_import();
    imported.set_domain(domain);
    imported.set_version(VersionFor(domain, nodes));
  }
}

}  // namespace greenroom
