#include "graph/io/onnx/onnx_file.h"

#include <onnx/defs/schema.h>
#include <onnx/onnx-data.pb.h>

#include <algorithm>

#include "base/errors.h"
#include "graph/io/onnx/format_keys.h"
#include "graph/io/onnx/importer.h"
#include "graph/io/onnx/model_metadata.h"
#include "graph/io/onnx/op_resolver.h"
#include "graph/io/onnx/other_opsets.h"
#include "graph/io/onnx/packed_elements.h"
#include "graph/io/onnx/proto_values.h"
#include "graph/io/onnx/regex_op.h"
#include "graph/io/onnx/saved_options.h"
#include "graph/io/onnx/sparse_tensors.h"
#include "graph/io/onnx/streamed_weights.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

// The values that nothing but Gather reads, as its table.
std::set<std::string> LookupTables(const onnx::GraphProto& graph) {
  const auto looks_up = [](const onnx::NodeProto& node, int input) {
    return input == 0 && node.op_type() == "Gather";
  };
  std::set<std::string> tables;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.input_size() > 0 && looks_up(node, 0)) tables.insert(node.input(0));
  }
  for (const onnx::NodeProto& node : graph.node()) {
    for (int i = 0; i < node.input_size(); ++i) {
      if (!looks_up(node, i)) tables.erase(node.input(i));
    }
  }
  return tables;
}

Result<Model> ImportModel(onnx::ModelProto& model, const std::string& file,
                          const std::vector<CustomOp>& custom_ops, WeightReader& weights,
                          const LoadOptions& options) {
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
  GR_ASSIGN(const std::shared_ptr<Precompiled> saved, ReadSavedOptions(model));
  weights.set_lookup_tables(LookupTables(model.graph()));
  // Reading packed weights beside their sources would take longer than packing those.
  GR_ASSIGN(Graph graph, ImportGraph(*model.mutable_graph(), opset,
                                     {*resolver, file, weights, options.given_inputs,
                                      options.map_weights ? saved.get() : nullptr}));
  graph.precompiled = saved;
  graph.metadata = ReadModelMetadata(model);
  return Model::FromGraph(std::move(graph));
}

// `path` is empty if `contents` are in memory.
Result<Model> ReadModel(const InputFile& contents, const std::string& path,
                        const std::vector<CustomOp>& custom_ops, const std::string& swap_directory,
                        const LoadOptions& options) {
  if (options.threads < 1)
    return InvalidArgument("threads is {}, and must be at least 1", options.threads);
  // Messages that were freed one by one would leave the heap full of small holes, among which all
  // of compilation would then be scattered. The prebuilt protobuf cannot poison an arena as ASan
  // expects.
#ifdef __SANITIZE_ADDRESS__
  onnx::ModelProto proto;
#else
  google::protobuf::Arena arena;
  onnx::ModelProto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
#endif
  if (!ParseWithoutWeights(contents, proto)) GR_TRY(ParseProtoFile(contents, "ONNX model", proto));
  WeightReader weights(&contents, swap_directory, options);
  Result<Model> model = ImportModel(proto, path, custom_ops, weights, options);
  return model.ok() ? model : model.status().In(Quoted(contents.path()));
}

Result<RunValue> ImportOptional(const onnx::OptionalProto& proto, const std::string& file) {
  const onnx::SequenceProto& items = proto.sequence_value();
  if (proto.has_sparse_tensor_value() || proto.has_map_value() || proto.has_optional_value() ||
      items.sparse_tensor_values_size() + items.sequence_values_size() + items.map_values_size() +
              items.optional_values_size() >
          0)
    return Unsupported("only tensors and sequences of tensors are supported");
  if (proto.has_tensor_value()) {
    GR_ASSIGN(Tensor tensor, ImportTensor(proto.tensor_value(), file));
    return RunValue(std::move(tensor));
  }
  if (!proto.has_sequence_value()) return RunValue();
  Sequence sequence;
  for (const onnx::TensorProto& item : items.tensor_values()) {
    GR_ASSIGN(sequence.emplace_back(), ImportTensor(item, file));
  }
  return RunValue(std::move(sequence));
}

}  // namespace

Result<Model> ReadOnnxModel(const std::string& path, const std::vector<CustomOp>& custom_ops,
                            const std::string& swap_directory, const LoadOptions& options) {
  GR_ASSIGN(const InputFile contents, InputFile::Open(path));
  return ReadModel(contents, path, custom_ops, swap_directory, options);
}

Result<Model> ParseOnnxModel(std::span<const std::byte> bytes,
                             const std::vector<CustomOp>& custom_ops,
                             const std::string& swap_directory, const LoadOptions& options) {
  return ReadModel(InputFile::InMemory("the model in memory", bytes), "", custom_ops,
                   swap_directory, options);
}

Result<Tensor> ReadOnnxTensor(const std::string& path) {
  GR_ASSIGN(const InputFile file, InputFile::Open(path));
  onnx::TensorProto proto;
  GR_TRY(ParseProtoFile(file, "ONNX tensor", proto));
  Result<Tensor> tensor = ImportTensor(proto, path);
  return tensor.ok() ? tensor : tensor.status().In(Quoted(path));
}

Result<RunValue> ReadOnnxValue(const std::string& path, const InputSpec& spec) {
  GR_ASSIGN(const InputFile file, InputFile::Open(path));
  onnx::OptionalProto proto;
  if (spec.is_optional) {
    GR_TRY(ParseProtoFile(file, "ONNX optional", proto));
  } else {
    GR_TRY(ParseProtoFile(file, "ONNX sequence", *proto.mutable_sequence_value()));
  }
  Result<RunValue> value = ImportOptional(proto, path);
  return value.ok() ? value : value.status().In(Quoted(path));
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
  for (std::string& text : tensor.ToStrings()) proto.add_string_data(std::move(text));
  if (!size.empty() && tensor.dtype() != DType::kString)
    proto.set_raw_data(dense.data(), dense.type().bytes().count());
  return proto.SerializeAsString();
}

std::vector<std::string> FunctionOpNames() {
  onnx::ModelProto no_functions;
  const OpResolver resolver(no_functions, kNewestOpset, "");
  std::vector<std::string> names = {RegexOp()->name};
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (schema.domain().empty() && resolver.RunsThroughFunctionBody(schema.Name())) {
      names.push_back(schema.Name());
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace greenroom
