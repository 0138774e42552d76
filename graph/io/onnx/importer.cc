#include "graph/io/onnx/importer.h"

#include <algorithm>
#include <sstream>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "graph/io/onnx/format_keys.h"
#include "graph/io/onnx/metadata.h"
#include "graph/io/onnx/proto_values.h"
#include "graph/ir/op_context.h"
#include "graph/ir/validate.h"
#include "graph/tensor/copy_elements.h"

namespace greenroom {
namespace {

std::string NameOfPort(const onnx::ValueInfoProto& proto) {
  return Metadata(proto, format_keys::kName).value_or(proto.name());
}

Result<Tensor> InMemoryOrder(const Tensor& tensor, const std::string& text) {
  // A copy of their elements would point into `tensor`.
  GR_REQUIRE(tensor.dtype() != DType::kString, "strings cannot have a memory order");
  std::istringstream axes(text);
  Dims order;
  for (std::int64_t axis = 0; order.size() <= kMaxRank && axes >> axis; axes.ignore())
    order.push_back(axis);
  if (!axes.eof() || !std::ranges::is_permutation(order, AllAxes(tensor.dims().size()))) {
    return InvalidArgument("{} is not a memory order for {}", Quoted(text),
                           tensor.type().ToString());
  }
  GR_ASSIGN(const Tensor storage, Tensor::Allocate(tensor.type()));
  Tensor ordered = storage.View(Layout::DenseInOrder(tensor.dims(), order));
  CopyElements(ordered, tensor);
  return ordered;
}

Result<InputSpec> ImportPort(const onnx::ValueInfoProto& proto) {
  InputSpec spec{.name = NameOfPort(proto)};
  const onnx::TypeProto* type = &proto.type();
  spec.is_optional = type->has_optional_type();
  if (spec.is_optional) type = &type->optional_type().elem_type();
  spec.is_sequence = type->has_sequence_type();
  if (spec.is_sequence) type = &type->sequence_type().elem_type();
  if (type->has_map_type()) {
    GR_ASSIGN(spec.key_dtype, ImportDType(type->map_type().key_type()));
    type = &type->map_type().value_type();
  }
  if (!type->has_tensor_type())
    return Unsupported("only tensors, maps, and sequences and optionals of them are supported");
  const auto& tensor = type->tensor_type();
  spec.has_rank = tensor.has_shape() && !spec.key_dtype;
  GR_ASSIGN(spec.dtype, ImportDType(tensor.elem_type()));
  if (!spec.has_rank) return spec;
  for (const auto& dim : tensor.shape().dim()) {
    spec.dims.push_back(dim.has_dim_value() ? dim.dim_value() : InputSpec::kUnknown);
    spec.dim_names.push_back(dim.dim_param());
  }
  return spec;
}

// Outputs and a subgraph's inputs need no type, and nothing is held to the one that they have.
std::optional<InputSpec> DeclaredPort(const onnx::ValueInfoProto& proto) {
  Result<InputSpec> spec = ImportPort(proto);
  if (!spec.ok() || spec->dims.size() > kMaxRank) return std::nullopt;
  for (std::int64_t& dim : spec->dims) dim = std::max(dim, InputSpec::kUnknown);
  return *std::move(spec);
}

// The names of one graph, or of one call of a function, whose nodes join its caller's graph.
class Scope {
 public:
  // A subgraph sees the names of its `outer` scope. `prefix` goes before the names of nodes.
  Scope(const ImportSettings& settings, Bytes& inlined, Graph& graph, int opset, Scope* outer,
        std::string prefix)
      : settings_(settings),
        inlined_(inlined),
        graph_(graph),
        opset_(opset),
        outer_(outer),
        prefix_(std::move(prefix)) {}

  Status Import(onnx::GraphProto& proto) {
    values_.reserve(proto.node_size() + proto.initializer_size() + proto.input_size());
    graph_.values.reserve(proto.node_size() + proto.initializer_size() + proto.input_size());
    graph_.nodes.reserve(proto.node_size());

    std::unordered_set<std::string_view> given;
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (outer_ == nullptr && settings_.given_inputs.contains(input.name()))
        given.insert(input.name());
    }
    for (onnx::TensorProto& initializer : *proto.mutable_initializer()) {
      if (given.contains(initializer.name())) continue;
      GR_TRY(AddInitializer(initializer).In("initializer " + Quoted(initializer.name())));
      if (initializer.has_raw_data()) std::string().swap(*initializer.mutable_raw_data());
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      GR_TRY(AddInput(input).In("input " + Quoted(input.name())));
    }
    // A name that a later node defines must not be looked for outside.
    for (int i = 0; outer_ != nullptr && i < proto.node_size(); ++i) {
      for (const std::string& name : proto.node(i).output()) Local(name);
    }
    for (onnx::NodeProto& node : *proto.mutable_node()) GR_TRY(AddNode(node));
    for (const onnx::ValueInfoProto& output : proto.output()) {
      graph_.outputs.push_back({NameOfPort(output), Named(output.name())});
      graph_.output_specs.push_back(DeclaredPort(output));
    }
    return {};
  }

 private:
  // A name that nothing goes on to define is reported by validation.
  ValueId Local(const std::string& name) {
    const auto [entry, first] = values_.try_emplace(name);
    if (first) entry->second = graph_.AddComputed(name);
    return entry->second;
  }

  ValueId Named(const std::string& name) {
    if (outer_ == nullptr || values_.contains(name)) return Local(name);
    const ValueId outside = outer_->Named(name);
    if (!outside.valid()) return values_[name] = outside;  // A function's input that was left out.
    captures_.push_back(outside);
    return Declare(name, {.name = name, .has_rank = false});
  }

  ValueId Declare(const std::string& name, InputSpec spec) {
    graph_.inputs.push_back(values_[name] = graph_.values.Add({spec.name, ValueKind::kInput}));
    graph_.input_specs.push_back(std::move(spec));
    return graph_.inputs.back();
  }

  Status AddPacked(const onnx::TensorProto& proto, const std::string& source) {
    const auto known = values_.find(source);
    if (settings_.precompiled == nullptr || known == values_.end()) return {};
    const Tensor* const constant = graph_.constant(known->second);
    GR_REQUIRE(constant != nullptr && proto.data_type() == onnx::TensorProto::UINT8 &&
                   proto.dims_size() == 1,
               "it is no packing of a constant");
    GR_ASSIGN(Tensor bytes, ImportTensor(proto, settings_.file, settings_.weights));
    settings_.precompiled->packed.push_back({constant->storage(),
                                             Metadata(proto, format_keys::kPackedForm).value_or(""),
                                             std::move(bytes)});
    return {};
  }

  Status AddInitializer(const onnx::TensorProto& proto) {
    if (const auto source = Metadata(proto, format_keys::kPackedFrom))
      return AddPacked(proto, *source);
    GR_ASSIGN(Tensor data, ImportTensor(proto, settings_.file, settings_.weights));
    if (const auto order = Metadata(proto, format_keys::kMemoryOrder)) {
      GR_TRY(settings_.weights.Finish());
      GR_ASSIGN(data, InMemoryOrder(data, *order));
    }
    const std::optional<std::string> variable = Metadata(proto, format_keys::kVariable);
    const ValueId id = graph_.AddConstant(variable.value_or(proto.name()), std::move(data));
    if (variable) graph_.values[id].kind = ValueKind::kVariable;
    return values_.emplace(proto.name(), id).second ? Status()
                                                    : InvalidArgument("it appears twice");
  }

  Status AddInput(const onnx::ValueInfoProto& proto) {
    const auto known = values_.find(proto.name());
    if (known != values_.end() && graph_.values[known->second].data) {
      if (graph_.constant(known->second) != nullptr)
        graph_.defaulted_inputs.push_back(proto.name());
      return {};
    }
    GR_ASSIGN(InputSpec spec, outer_ == nullptr ? ImportPort(proto)
                                                : DeclaredPort(proto).value_or(InputSpec{
                                                      .name = proto.name(), .has_rank = false}));
    Declare(proto.name(), std::move(spec));
    return {};
  }

  Status AddNode(onnx::NodeProto& proto) {
    Node node{.name = prefix_ + (proto.name().empty() && proto.output_size() > 0 ? proto.output(0)
                                                                                 : proto.name())};
    for (const std::string& name : proto.input())
      node.inputs.push_back(name.empty() ? ValueId() : Named(name));
    for (const std::string& name : proto.output())
      node.outputs.push_back(name.empty() ? ValueId() : Local(name));
    for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
      if (!entry.key().starts_with(format_keys::kAfter)) continue;
      if (const ValueId earlier = Named(entry.value()); earlier.valid())
        node.after.push_back(earlier);
    }
    if (const onnx::FunctionProto* const function = settings_.resolver.LocalFunction(proto))
      return Inline(proto, node, *function);
    Status status = settings_.resolver.Resolve(proto, opset_, node);
    if (status.ok() && node.def->kind == OpDef::Kind::kFlow) status = AddSubgraphs(proto, node);
    if (!status.ok()) return status.In(node.Describe());
    graph_.nodes.Add(std::move(node));
    return {};
  }

  Status AddSubgraphs(onnx::NodeProto& proto, Node& node) {
    for (const char* const name : {"then_branch", "else_branch", "body"}) {
      auto& attributes = *proto.mutable_attribute();
      const auto found =
          std::ranges::find(attributes, name, [](const auto& a) { return a.name(); });
      if (found == attributes.end()) continue;
      Graph graph;
      Scope inner(settings_, inlined_, graph, opset_, this, prefix_);
      GR_TRY(inner.Import(*found->mutable_g()).In(name));
      GR_TRY(ValidateAndSort(graph).In(name));
      node.subgraphs.push_back(
          {std::make_shared<Graph>(std::move(graph)), node.inputs.size(), inner.captures_.size()});
      node.inputs.insert(node.inputs.end(), inner.captures_.begin(), inner.captures_.end());
    }
    return {};
  }

  Status Inline(const onnx::NodeProto& proto, const Node& call, const onnx::FunctionProto& body) {
    GR_REQUIRE(proto.input_size() <= body.input_size() && proto.output_size() <= body.output_size(),
               "node {} has {} inputs and {} outputs, and the function {} has {} and {}",
               Quoted(call.name), proto.input_size(), proto.output_size(), Quoted(body.name()),
               body.input_size(), body.output_size());
    // The outermost call alone names the nodes, or names would grow with the depth.
    Scope inner(settings_, inlined_, graph_, DefaultOpset(body.opset_import(), opset_), nullptr,
                prefix_.empty() ? call.name.substr(0, kLongestPrefix) + "/" : prefix_);
    for (int i = 0; i < body.input_size(); ++i)
      inner.values_[body.input(i)] = i < proto.input_size() ? call.inputs[i] : ValueId();
    for (const onnx::NodeProto& written : body.node()) {
      onnx::NodeProto bound = BindAttributes(written, proto, body);
      inlined_ += Bytes(bound.ByteSizeLong());
      GR_REQUIRE(inlined_ <= kMostInlined, "its functions inline to more than the limit of {}",
                 kMostInlined.ToString());
      GR_TRY(inner.AddNode(bound));
    }
    for (int i = 0; i < proto.output_size(); ++i) {
      if (!call.outputs[i].valid()) continue;
      graph_.nodes.Add({.name = call.name,
                        .op = "Identity",
                        .inputs = {inner.Local(body.output(i))},
                        .outputs = {call.outputs[i]},
                        .after = call.after,
                        .def = FindOp("Identity"),
                        .opset = opset_});
    }
    return {};
  }

  static constexpr size_t kLongestPrefix = 128;
  static constexpr Bytes kMostInlined = Bytes::MiB(1024);

  const ImportSettings& settings_;
  Bytes& inlined_;  // What calls have copied of functions and attributes, in the whole model.
  Graph& graph_;
  const int opset_;
  Scope* const outer_;
  const std::string prefix_;
  std::unordered_map<std::string, ValueId> values_;
  std::vector<ValueId> captures_;  // In the outer scope's graph.
};

}  // namespace

Result<Graph> ImportGraph(onnx::GraphProto& proto, int opset, const ImportSettings& settings) {
  Graph graph;
  Bytes inlined;
  GR_TRY(Scope(settings, inlined, graph, opset, nullptr, "").Import(proto));
  GR_TRY(settings.weights.Finish());
  return graph;
}

}  // namespace greenroom
