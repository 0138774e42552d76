#include "graph/io/onnx/model_metadata.h"

#include "graph/io/onnx/format_keys.h"
#include "graph/io/onnx/metadata.h"

namespace greenroom {
namespace {

bool IsFormatKey(const std::string& key) {
  return key.starts_with(std::string(format_keys::kDomain) + ".");
}

}  // namespace

ModelMetadata ReadModelMetadata(const onnx::ModelProto& model) {
  ModelMetadata metadata{model.producer_name(), model.producer_version(), model.domain(),
                         model.model_version(), model.doc_string(),       model.graph().name()};
  for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
    if (!IsFormatKey(entry.key())) metadata.properties.emplace(entry.key(), entry.value());
  }
  return metadata;
}

void WriteModelMetadata(const ModelMetadata& metadata, onnx::ModelProto& model) {
  if (!metadata.producer_name.empty()) model.set_producer_name(metadata.producer_name);
  if (!metadata.producer_version.empty()) model.set_producer_version(metadata.producer_version);
  if (!metadata.domain.empty()) model.set_domain(metadata.domain);
  if (metadata.model_version != 0) model.set_model_version(metadata.model_version);
  if (!metadata.doc_string.empty()) model.set_doc_string(metadata.doc_string);
  if (!metadata.graph_name.empty()) model.mutable_graph()->set_name(metadata.graph_name);
  for (const auto& [key, value] : metadata.properties) {
    if (!IsFormatKey(key)) AddMetadata(model, key, value);
  }
}

}  // namespace greenroom
