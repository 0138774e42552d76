#include "graph/onnx/onnx_file.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <sstream>
#include <unordered_map>

#include "base/errors.h"
#include "graph/graph.h"
#include "graph/onnx/format_keys.h"
#include "graph/onnx/op_resolver.h"
#include "graph/onnx/other_opsets.h"
#include "graph/onnx/packed_elements.h"
#include "graph/onnx/proto_values.h"
#include "graph/onnx/sparse_tensors.h"
#include "graph/onnx/streamed_weights.h"
#include "graph/op_def.h"
#include "graph/strided_copy.h"

namespace greenroom {
namespace {

template <class Proto>
std::optional<std::string> Metadata(const Proto& proto, std::string_view key) {
  for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return std::nullopt;
}

std::string NameOfPort(const onnx::ValueInfoProto& proto) {
  return Metadata(proto, format_keys::kName).value_or(proto.name());
}

Result<Tensor> InMemoryOrder(const Tensor& tensor, const std::string& text) {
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
  if (tensor.size() > 0) {
    StridedCopy(tensor.layout(), ordered.layout(), SizeOf(tensor.dtype()))
        .Run(tensor.data(), ordered.data());
  }
  return ordered;
}

Result<InputSpec> ImportInput(const onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) return Unsupported("only tensor inputs are supported");
  const auto& tensor = proto.type().tensor_type();
  InputSpec spec{.name = NameOfPort(proto), .has_rank = tensor.has_shape()};
  GR_ASSIGN(spec.dtype, ImportDType(tensor.elem_type()));
  for (const auto& dim : tensor.shape().dim()) {
    spec.dims.push_back(dim.has_dim_value() ? dim.dim_value() : InputSpec::kUnknown);
    spec.dim_names.push_back(dim.dim_param());
  }
  return spec;
}

class Importer {
 public:
  Importer(const OpResolver& resolver, std::string file, std::string swap_directory)
      : resolver_(resolver), file_(std::move(file)), swap_directory_(std::move(swap_directory)) {}

  // Empties the initializers as it goes, so that the weights are never held twice.
  Result<Model> Import(onnx::GraphProto& proto) {
    for (onnx::TensorProto& initializer : *proto.mutable_initializer()) {
      GR_TRY(AddInitializer(initializer).In("initializer " + Quoted(initializer.name())));
      const std::unique_ptr<std::string> dropped(initializer.release_raw_data());
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      GR_TRY(AddInput(input).In("input " + Quoted(input.name())));
    }
    for (const onnx::NodeProto& node : proto.node()) GR_TRY(AddNode(node));
    for (const onnx::ValueInfoProto& output : proto.output()) {
      graph_.outputs.push_back({NameOfPort(output), Named(output.name())});
    }
    return Model::FromGraph(std::move(graph_));
  }

 private:
  // A name that nothing goes on to define is reported by validation.
  ValueId Named(const std::string& name) {
    const auto [entry, first] = values_.try_emplace(name);
    if (first) entry->second = graph_.AddComputed(name);
    return entry->second;
  }

  Status AddInitializer(const onnx::TensorProto& proto) {
    GR_ASSIGN(Tensor data, ImportTensor(proto, file_, swap_directory_));
    if (const auto order = Metadata(proto, format_keys::kMemoryOrder)) {
      GR_ASSIGN(data, InMemoryOrder(data, *order));
    }
    const std::optional<std::string> variable = Metadata(proto, format_keys::kVariable);
    const ValueId id = graph_.AddConstant(variable.value_or(proto.name()), std::move(data));
    if (variable) graph_.values[id].kind = ValueKind::kVariable;
    return values_.emplace(proto.name(), id).second ? Status()
                                                    : InvalidArgument("it appears twice");
  }

  Status AddInput(const onnx::ValueInfoProto& proto) {
    // Older files list every initializer among the inputs.
    const auto known = values_.find(proto.name());
    if (known != values_.end() && graph_.values[known->second].data) return {};
    GR_ASSIGN(InputSpec spec, ImportInput(proto));
    graph_.inputs.push_back(values_[proto.name()] =
                                graph_.values.Add({spec.name, ValueKind::kInput}));
    graph_.input_specs.push_back(std::move(spec));
    return {};
  }

  Status AddNode(const onnx::NodeProto& proto) {
    Node node{.name =
                  proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name()};
    if (const Status resolved = resolver_.Resolve(proto, node); !resolved.ok()) {
      return resolved.In(node.Describe());
    }
    for (const std::string& name : proto.input())
      node.inputs.push_back(name.empty() ? ValueId() : Named(name));
    for (const std::string& name : proto.output())
      node.outputs.push_back(name.empty() ? ValueId() : Named(name));
    for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
      if (entry.key().starts_with(format_keys::kAfter)) node.after.push_back(Named(entry.value()));
    }
    graph_.nodes.Add(std::move(node));
    return {};
  }

  const OpResolver& resolver_;
  const std::string file_;
  const std::string swap_directory_;
  Graph graph_;
  std::unordered_map<std::string, ValueId> values_;
};

Result<Model> ImportModel(onnx::ModelProto& model, const std::string& file,
                          const std::vector<CustomOp>& custom_ops,
                          const std::string& swap_directory) {
  if (!model.has_graph())
    return InvalidArgument("it has no graph, so it is truncated or not an ONNX model");
  if (model.opset_import_size() == 0) {
    return InvalidArgument("it names no opset, so it is truncated or not an ONNX model");
  }
  GR_TRY(MoveToNearestOpset(model));
  GR_TRY(DensifySparseTensors(model, file));
  const int opset = DefaultOpset(model.opset_import(), kNewestOpset);
  for (const onnx::OperatorSetIdProto& entry : model.opset_import()) {
    if (entry.domain() == format_keys::kDomain && entry.version() > format_keys::kVersion) {
      return Unsupported("it has version {} of {}, and this build reads version {}",
                         entry.version(), format_keys::kDomain, format_keys::kVersion);
    }
  }
  const auto resolver = std::make_shared<OpResolver>(model, opset, file, custom_ops);
  GR_TRY(resolver->CheckSupport(model.graph()));
  return Importer(*resolver, file, swap_directory).Import(*model.mutable_graph());
}

}  // namespace

Result<Model> ReadOnnxModel(const std::string& path, const std::vector<CustomOp>& custom_ops,
                            const std::string& swap_directory) {
  onnx::ModelProto proto;
  if (swap_directory.empty() || !ParseWithoutWeights(path, proto))
    GR_TRY(ParseProtoFile(path, "ONNX model", proto));
  Result<Model> model = ImportModel(proto, path, custom_ops, swap_directory);
  return model.ok() ? model : model.status().In(Quoted(path));
}

Result<Tensor> ReadOnnxTensor(const std::string& path) {
  onnx::TensorProto proto;
  GR_TRY(ParseProtoFile(path, "ONNX tensor", proto));
  Result<Tensor> tensor = ImportTensor(proto, path);
  return tensor.ok() ? tensor : tensor.status().In(Quoted(path));
}

Result<std::string> EncodeOnnxTensor(const Tensor& tensor, const std::string& name) {
  const Bytes size = tensor.type().bytes();
  if (size >= Bytes::MiB(2047))
    return Unsupported("a .pb file cannot hold {}; use .npy", size.ToString());
  GR_ASSIGN(const Tensor dense, Packed(tensor));
  onnx::TensorProto proto;
  proto.set_name(name);
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  for (const std::int64_t dim : tensor.dims()) proto.add_dims(dim);
  if (!size.empty()) proto.set_raw_data(dense.data(), dense.type().bytes().count());
  return proto.SerializeAsString();
}

std::vector<std::string> FunctionOpNames() {
  onnx::ModelProto no_functions;
  const OpResolver resolver(no_functions, kNewestOpset, "");
  std::vector<std::string> names;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (schema.domain().empty() && resolver.RunsThroughFunctionBody(schema.Name())) {
      names.push_back(schema.Name());
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace greenroom
