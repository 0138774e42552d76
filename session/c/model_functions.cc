#include "graph/ir/graph.h"
#include "graph/kernel_ops/storage_types.h"
#include "session/c/boundary.h"

namespace greenroom::c {
namespace {

Result<std::vector<InputSpec>> PortsOf(const Graph& graph, int32_t kind) {
  if (kind == GR_INPUTS) return graph.input_specs;
  if (kind != GR_OUTPUTS && kind != GR_VARIABLES)
    return InvalidArgument("{} is not a kind of port", kind);
  std::vector<InputSpec> ports;
  for (size_t i = 0; kind == GR_OUTPUTS && i < graph.outputs.size(); ++i) {
    const InputSpec unknown{.has_rank = false};
    ports.push_back(graph.output_specs.empty() ? unknown : graph.output_specs[i].value_or(unknown));
    ports.back().name = graph.outputs[i].name;
  }
  for (const Value& value : graph.values) {
    if (kind == GR_VARIABLES && value.kind == ValueKind::kVariable)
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
    GR_ASSIGN(const std::vector<InputSpec> ports, PortsOf(model->model.graph(), kind));
    for (const InputSpec& port : ports) {
      if (!port.has_rank || port.is_sequence || port.is_optional || port.key_dtype ||
          port.dtype == DType::kString || IsStorageType(port.dtype)) {
        visit(user, port.name.c_str(), nullptr, nullptr);
        continue;
      }
      std::vector<const char*> names(port.dims.size() + 1, "");  // Not null for a scalar.
      for (size_t axis = 0; axis < port.dim_names.size(); ++axis)
        names[axis] = port.dim_names[axis].c_str();
      const DLTensor type = Describe(port.dtype, port.dims, nullptr, kHost);
      visit(user, port.name.c_str(), &type, names.data());
    }
    return {};
  });
}

void GrModelFree(GrModel* model) { delete model; }

}  // extern "C"
}  // namespace greenroom::c
