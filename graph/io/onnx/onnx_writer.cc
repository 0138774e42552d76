#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/errors.h"
#include "graph/io/onnx/format_keys.h"
#include "graph/io/onnx/metadata.h"
#include "graph/io/onnx/model_metadata.h"
#include "graph/io/onnx/node_writer.h"
#include "graph/io/onnx/onnx_file.h"
#include "graph/io/onnx/saved_options.h"
#include "graph/io/onnx/standard_form.h"
#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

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
  onnx::TypeProto* type = proto.mutable_type();
  if (spec.is_optional) type = type->mutable_optional_type()->mutable_elem_type();
  if (spec.is_sequence) type = type->mutable_sequence_type()->mutable_elem_type();
  if (spec.key_dtype) {
    type->mutable_map_type()->set_key_type(static_cast<int>(*spec.key_dtype));
    type = type->mutable_map_type()->mutable_value_type();
  }
  auto& tensor = *type->mutable_tensor_type();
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

// What the graphs of one file share.
struct File {
  int opset = kNewestOpset;
  Names value_names;
  Names node_names;
  std::vector<PendingTensor> tensors;
};

class GraphWriter {
 public:
  GraphWriter(File& file, const Graph& graph, onnx::GraphProto& proto)
      : file_(file), graph_(graph), proto_(proto), names_(graph.values.size()) {}

  // `captured` has the outer names of a subgraph's last inputs.
  Status Write(std::span<const std::string> captured, const std::vector<InputSpec>& output_specs) {
    proto_.set_name("graph");
    // Users know inputs, variables and outputs by name, so those choose first.
    const size_t own = graph_.inputs.size() - captured.size();
    for (size_t i = 0; i < own; ++i) AddInput(graph_.inputs[i], graph_.input_specs[i]);
    for (size_t i = 0; i < captured.size(); ++i) names_[graph_.inputs[own + i]] = captured[i];
    AddInitializers(ValueKind::kVariable);
    std::vector<std::pair<ValueId, std::string>> aliases;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      onnx::ValueInfoProto& output = AddOutput(graph_.outputs[i]);
      if (!output_specs.empty()) {
        Declare(output_specs[i], output);
      } else if (i < graph_.output_specs.size()) {
        if (const auto& declared = graph_.output_specs[i]) Declare(*declared, output);
      }
      const ValueId value = graph_.outputs[i].value;
      if (names_[value].empty()) names_[value] = output.name();
      if (names_[value] != output.name()) aliases.emplace_back(value, output.name());
    }
    AddInitializers(ValueKind::kConstant);
    if (graph_.precompiled != nullptr) AddPacked(graph_.precompiled->packed);
    for (const Node& node : graph_.nodes) {
      if (const Status added = AddNode(node); !added.ok()) return added.In(node.Describe());
    }
    for (const auto& [value, name] : aliases) {
      onnx::NodeProto& identity = *proto_.add_node();
      identity.set_op_type("Identity");
      identity.add_input(names_[value]);
      identity.add_output(name);
    }
    return {};
  }

 private:
  std::string NameOf(ValueId value) {
    if (!value.valid()) return "";
    if (names_[value].empty()) names_[value] = file_.value_names.Claim(graph_.values[value].name);
    return names_[value];
  }

  void AddInput(ValueId value, const InputSpec& spec) {
    onnx::ValueInfoProto& proto = *proto_.add_input();
    proto.set_name(NameOf(value));
    if (proto.name() != spec.name) AddMetadata(proto, format_keys::kName, spec.name);
    Declare(spec, proto);
  }

  onnx::ValueInfoProto& AddOutput(const Graph::Output& output) {
    onnx::ValueInfoProto& proto = *proto_.add_output();
    proto.set_name(file_.value_names.Claim(output.name));
    if (proto.name() != output.name) AddMetadata(proto, format_keys::kName, output.name);
    return proto;
  }

  void AddInitializers(ValueKind kind) {
    const std::set<std::string> inputs(graph_.defaulted_inputs.begin(),
                                       graph_.defaulted_inputs.end());
    for (const ValueId id : graph_.values.ids()) {
      const Value& value = graph_.values[id];
      if (value.kind != kind) continue;
      onnx::TensorProto& proto = *proto_.add_initializer();
      proto.set_name(NameOf(id));
      WriteTensor(*value.data, proto, file_.tensors);
      if (inputs.contains(value.name))
        AddInput(id, {.name = value.name, .dtype = value.type.dtype, .dims = value.type.dims});
      if (kind == ValueKind::kVariable) AddMetadata(proto, format_keys::kVariable, value.name);
      const Dims order = value.data->layout().MemoryOrder();
      if (std::ranges::is_sorted(order) || value.type.dtype == DType::kString) continue;
      std::vector<std::string> axes;
      for (const std::int64_t axis : order) axes.push_back(std::to_string(axis));
      AddMetadata(proto, format_keys::kMemoryOrder, Join(axes, ","));
    }
  }

  // Those that were packed from a constant of this graph, each once.
  void AddPacked(const std::vector<Precompiled::Packed>& packed) {
    std::unordered_map<const void*, ValueId> constants;
    for (const ValueId id : graph_.values.ids()) {
      if (const Tensor* const data = graph_.constant(id); data != nullptr && data->size() > 0)
        constants.emplace(data->storage().get(), id);
    }
    std::set<std::pair<ValueId, std::string_view>> written;
    for (const auto& [source, form, bytes] : packed) {
      const auto from = constants.find(source.lock().get());
      if (from == constants.end() || !written.emplace(from->second, form).second) continue;
      onnx::TensorProto& proto = *proto_.add_initializer();
      proto.set_name(file_.value_names.Claim(names_[from->second] + ".packed"));
      AddMetadata(proto, format_keys::kPackedFrom, names_[from->second]);
      AddMetadata(proto, format_keys::kPackedForm, form);
      WriteTensor(bytes, proto, file_.tensors);
    }
  }

  Status AddNode(const Node& node) {
    onnx::NodeProto& proto = *proto_.add_node();
    proto.set_name(file_.node_names.Claim(node.name));
    WriteOp(node, proto, file_.tensors);
    std::vector<std::string> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(NameOf(input));
    const size_t own = node.subgraphs.empty() ? inputs.size() : node.subgraphs[0].first_capture;
    for (size_t i = 0; i < own; ++i) proto.add_input(inputs[i]);
    for (const ValueId output : node.outputs) proto.add_output(NameOf(output));
    for (size_t i = 0; i < node.after.size(); ++i)
      AddMetadata(proto, Format("{}{}", format_keys::kAfter, i), NameOf(node.after[i]));
    for (size_t i = 0; const auto& [graph, first_capture, captures] : node.subgraphs) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_type(onnx::AttributeProto::GRAPH);
      attribute.set_name(node.op != "If" ? "body" : i++ == 0 ? "then_branch" : "else_branch");
      GR_ASSIGN(const Graph inner, InStandardForm(*graph));
      GR_TRY(GraphWriter(file_, inner, *attribute.mutable_g())
                 .Write(std::span(inputs).subspan(first_capture, captures), {}));
    }
    // Reading checks this too, and a file that cannot be read is found out too late.
    return VerifyNode(node, proto, file_.opset);
  }

  File& file_;
  const Graph& graph_;
  onnx::GraphProto& proto_;
  IdVector<ValueId, std::string> names_;
};

// An output that it cannot type stays without a type, which only other tools mind.
void InferOutputTypes(onnx::ModelProto& model) {
  if (std::ranges::all_of(model.graph().output(), &onnx::ValueInfoProto::has_type)) return;
  onnx::ModelProto inferred = model;
  std::ignore = CatchExceptions([&] {
    onnx::shape_inference::InferShapes(inferred);
    return Status();
  });
  model.mutable_graph()->mutable_output()->CopyFrom(inferred.graph().output());
}

}  // namespace

Status WriteOnnxModel(const std::string& path, const Model& model,
                      const std::vector<InputSpec>& output_specs) {
  GR_ASSIGN(const Graph graph, InStandardForm(model.graph()));
  File file;
  if (!graph.nodes.empty())
    file.opset = std::ranges::max_element(graph.nodes, {}, &Node::opset)->opset;
  onnx::ModelProto proto;
  proto.set_ir_version(onnx::IR_VERSION);
  proto.set_producer_name("greenroom");
  proto.add_opset_import()->set_version(file.opset);
  onnx::OperatorSetIdProto& ours = *proto.add_opset_import();
  ours.set_domain(format_keys::kDomain);
  ours.set_version(format_keys::kVersion);
  if (graph.precompiled != nullptr) WriteSavedOptions(*graph.precompiled, proto);
  GR_TRY(GraphWriter(file, graph, *proto.mutable_graph()).Write({}, output_specs));
  WriteModelMetadata(graph.metadata, proto);
  ImportDomains(proto);
  InferOutputTypes(proto);
  return WriteWithWeights(path, proto, file.tensors, /*mappable=*/graph.precompiled != nullptr);
}

}  // namespace greenroom
