#include "graph/ir/graph.h"
#include "graph/kernel_ops/storage_types.h"
#include "session/c/boundary.h"

namespace greenroom::c {
namespace {

Result<std::vector<InputSpec>> PortsOf(const Model& model, int32_t kind) {
  if (kind == GR_INPUTS) return model.inputs();
  if (kind == GR_OUTPUTS) return model.outputs();
  if (kind != GR_VARIABLES) return InvalidArgument("{} is not a kind of port", kind);
  std::vector<InputSpec> ports;
  for (const Value& value : model.graph().values) {
    if (value.kind == ValueKind::kVariable)
      ports.push_back({.name = value.name, .dtype = value.type.dtype, .dims = value.type.dims});
  }
  return ports;
}

}  // namespace

extern "C" {

GrStatus* GrModelVisitPorts(const GrModel* model, int32_t kind,
                            void (*visit)(void* user, const char* name, const DLTensor* type,
                                          const char* const* dim_names),
                            void* user) {
  return Call([&]() -> Status {
    GR_NOT_NULL(model);
    GR_NOT_NULL(visit);
    GR_ASSIGN(const std::vector<InputSpec> ports, PortsOf(model->model, kind));
    for (const InputSpec& port : ports) {
      const DLTensor type = Describe(port.dtype, port.dims, nullptr, kHost);
      if (!port.has_rank || port.is_sequence || port.is_optional || port.key_dtype ||
          type.dtype.code == kDLOpaqueHandle) {
        visit(user, port.name.c_str(), nullptr, nullptr);
        continue;
      }
      std::vector<const char*> names(port.dims.size() + 1, "");  // Not null for a scalar.
      for (size_t axis = 0; axis < port.dim_names.size(); ++axis)
        names[axis] = port.dim_names[axis].c_str();
      visit(user, port.name.c_str(), &type, names.data());
    }
    return {};
  });
}

GrStatus* GrModelGetMetadata(const GrModel* model, GrModelMetadata* metadata) {
  return Call([&]() -> Status {
    GR_NOT_NULL(model);
    GR_NOT_NULL(metadata);
    const ModelMetadata& known = model->model.metadata();
    return WriteStruct(
        {0, known.producer_name.c_str(), known.producer_version.c_str(), known.domain.c_str(),
         known.model_version, known.doc_string.c_str(), known.graph_name.c_str()},
        metadata, "GrModelMetadata");
  });
}

GrStatus* GrModelVisitProperties(const GrModel* model,
                                 void (*visit)(void* user, const char* key, const char* value),
                                 void* user) {
  return Call([&]() -> Status {
    GR_NOT_NULL(model);
    GR_NOT_NULL(visit);
    for (const auto& [key, value] : model->model.metadata().properties)
      visit(user, key.c_str(), value.c_str());
    return {};
  });
}

void GrModelFree(GrModel* model) { delete model; }

}  // extern "C"
}  // namespace greenroom::c
