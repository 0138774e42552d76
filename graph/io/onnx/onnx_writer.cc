#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "base/errors.h"
#include "graph/io/onnx/format_keys.h"
#include "graph/io/onnx/onnx_file.h"
#include "graph/io/onnx/standard_form.h"
#include "graph/io/onnx/weights_file.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

template <class Proto>
void AddMetadata(Proto& proto, const std::string& key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
}

// ONNX needs names that are distinct and not empty, and a Graph does not.
class Names {
 public:
  std::string Claim(const std::string& wanted) {
    std::string name = wanted;
    while (name.empty() || !repeats_.emplace(name, 0).second)
      name = Format("{}_{}", wanted, ++repeats_[wanted]);
    return name;
  }

 private:
  std::unordered_map<std::string, size_t> repeats_;
};

void Declare(const InputSpec& spec, onnx::ValueInfoProto& proto) {
  auto& tensor = *proto.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(spec.dtype));
  if (!spec.has_rank) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (size_t i = 0; i < spec.dims.size(); ++i) {
    auto& dim = *shape.add_dim();
    if (spec.dims[i] != InputSpec::kUnknown) {
      dim.set_dim_value(spec.dims[i]);
    } else if (!spec.dim_names.empty() && !spec.dim_names[i].empty()) {
      dim.set_dim_param(spec.dim_names[i]);
    }
  }
}

Status RequireBuiltInOps(const Graph& graph) {
  std::set<std::string> others;
  for (const Node& node : graph.nodes) {
    if (node.def != FindOp(node.op) || node.def->kind == OpDef::Kind::kFlow ||
        node.op.starts_with("ai.onnx.ml.") || node.opset != graph.nodes.front().opset)
      others.insert(Printable(node.op));
  }
  for (const InputSpec& input : graph.input_specs) {
    if (input.is_sequence || input.is_optional) others.insert("the input " + Quoted(input.name));
  }
  if (HasStrings(graph)) others.insert("strings");
  if (others.empty()) return {};
  return Unsupported(
      "a file cannot hold custom ops, inlined functions, control flow, sequences or strings, and "
      "the model has {}",
      Join(std::vector(others.begin(), others.end())));
}

class Exporter {
 public:
  explicit Exporter(const Graph& graph) : graph_(graph), names_(graph.values.size()) {}

  Status Write(const std::string& path, const std::vector<InputSpec>& output_specs) {
    AddHeader();
    // Users know inputs, variables and outputs by name, so those choose first.
    for (size_t i = 0; i < graph_.inputs.size(); ++i) AddInput(i);
    AddInitializers(ValueKind::kVariable);
    std::vector<std::pair<ValueId, std::string>> aliases;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      onnx::ValueInfoProto& output = AddOutput(graph_.outputs[i]);
      if (!output_specs.empty()) Declare(output_specs[i], output);
      const ValueId value = graph_.outputs[i].value;
      if (names_[value].empty()) names_[value] = output.name();
      if (names_[value] != output.name()) aliases.emplace_back(value, output.name());
    }
    AddInitializers(ValueKind::kConstant);
    for (const Node& node : graph_.nodes) {
      if (const Status added = AddNode(node); !added.ok()) return added.In(node.Describe());
    }
    for (const auto& [value, name] : aliases) {
      onnx::NodeProto& identity = *model_.mutable_graph()->add_node();
      identity.set_op_type("Identity");
      identity.add_input(names_[value]);
      identity.add_output(name);
    }
    if (output_specs.empty()) InferOutputTypes();
    return WriteWithWeights(path, model_, tensors_);
  }

 private:
  void AddHeader() {
    model_.set_ir_version(onnx::IR_VERSION);
    model_.set_producer_name("greenroom");
    model_.mutable_graph()->set_name("graph");
    model_.add_opset_import()->set_version(graph_.nodes.empty() ? kNewestOpset
                                                                : graph_.nodes.front().opset);
    onnx::OperatorSetIdProto& ours = *model_.add_opset_import();
    ours.set_domain(format_keys::kDomain);
    ours.set_version(format_keys::kVersion);
  }

  std::string NameOf(ValueId value) {
    if (!value.valid()) return "";
    if (names_[value].empty()) names_[value] = value_names_.Claim(graph_.values[value].name);
    return names_[value];
  }

  void AddInput(size_t index) {
    const InputSpec& spec = graph_.input_specs[index];
    onnx::ValueInfoProto& proto = *model_.mutable_graph()->add_input();
    proto.set_name(NameOf(graph_.inputs[index]));
    if (proto.name() != spec.name) AddMetadata(proto, format_keys::kName, spec.name);
    Declare(spec, proto);
  }

  onnx::ValueInfoProto& AddOutput(const Graph::Output& output) {
    onnx::ValueInfoProto& proto = *model_.mutable_graph()->add_output();
    proto.set_name(value_names_.Claim(output.name));
    if (proto.name() != output.name) AddMetadata(proto, format_keys::kName, output.name);
    return proto;
  }

  void AddTensor(const Tensor& value, onnx::TensorProto& proto) {
    proto.set_data_type(static_cast<int>(value.dtype()));
    proto.mutable_dims()->Add(value.dims().begin(), value.dims().end());
    tensors_.push_back({&proto, value});
  }

  void AddInitializers(ValueKind kind) {
    for (const ValueId id : graph_.values.ids()) {
      const Value& value = graph_.values[id];
      if (value.kind != kind) continue;
      onnx::TensorProto& proto = *model_.mutable_graph()->add_initializer();
      proto.set_name(NameOf(id));
      AddTensor(*value.data, proto);
      if (kind == ValueKind::kVariable) AddMetadata(proto, format_keys::kVariable, value.name);
      const Dims order = value.data->layout().MemoryOrder();
      if (std::ranges::is_sorted(order)) continue;
      std::vector<std::string> axes;
      for (const std::int64_t axis : order) axes.push_back(std::to_string(axis));
      AddMetadata(proto, format_keys::kMemoryOrder, Join(axes, ","));
    }
  }

  void AddAttribute(const Attribute& value, onnx::AttributeProto& proto) {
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
    } else {
      proto.set_type(onnx::AttributeProto::TENSOR);
      AddTensor(std::get<Tensor>(value), *proto.mutable_t());
    }
  }

  // A list of strings is held as one.
  static void SplitAtCommas(onnx::AttributeProto& proto) {
    if (!proto.has_s()) return;
    for (const auto part : std::views::split(proto.s(), ','))
      proto.add_strings(std::string(part.begin(), part.end()));
    proto.clear_s();
    proto.set_type(onnx::AttributeProto::STRINGS);
  }

  Status AddNode(const Node& node) {
    onnx::NodeProto& proto = *model_.mutable_graph()->add_node();
    proto.set_name(node_names_.Claim(node.name));
    const size_t dot = node.op.rfind('.');
    proto.set_op_type(node.op.substr(dot + 1));
    for (const ValueId input : node.inputs) proto.add_input(NameOf(input));
    for (const ValueId output : node.outputs) proto.add_output(NameOf(output));
    for (size_t i = 0; i < node.after.size(); ++i)
      AddMetadata(proto, Format("{}{}", format_keys::kAfter, i), NameOf(node.after[i]));
    for (const auto& [name, value] : node.attributes) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      AddAttribute(value, attribute);
      if (name == "activations" && dot == std::string::npos) SplitAtCommas(attribute);
    }
    if (dot != std::string::npos) {
      proto.set_domain(node.op.substr(0, dot));
      if (std::ranges::count(model_.opset_import(), proto.domain(),
                             &onnx::OperatorSetIdProto::domain) == 0) {
        onnx::OperatorSetIdProto& imported = *model_.add_opset_import();
        imported.set_domain(proto.domain());
        imported.set_version(1);
      }
      return {};
    }
    // Reading checks this too, and a file that cannot be read is found out too late.
    const Status verified = CatchExceptions([&] {
      if (const auto* const schema = onnx::OpSchemaRegistry::Schema(node.op, node.opset))
        schema->Verify(proto);
      return Status();
    });
    if (verified.ok()) return {};
    return InvalidArgument("it is not valid in ONNX's opset {}: {}", node.opset,
                           verified.message());
  }

  // An output that it cannot type stays without a type, which only other tools mind.
  void InferOutputTypes() {
    onnx::ModelProto inferred = model_;
    std::ignore = CatchExceptions([&] {
      onnx::shape_inference::InferShapes(inferred);
      return Status();
    });
    model_.mutable_graph()->mutable_output()->CopyFrom(inferred.graph().output());
  }

  const Graph& graph_;
  onnx::ModelProto model_;
  std::vector<PendingTensor> tensors_;
  IdVector<ValueId, std::string> names_;
  Names value_names_;
  Names node_names_;
};

}  // namespace

Status WriteOnnxModel(const std::string& path, const Model& model,
                      const std::vector<InputSpec>& output_specs) {
  GR_TRY(RequireBuiltInOps(model.graph()));
  GR_ASSIGN(const Graph graph, InStandardForm(model.graph()));
  return Exporter(graph).Write(path, output_specs);
}

}  // namespace greenroom
