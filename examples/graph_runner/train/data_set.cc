#include "examples/graph_runner/train/data_set.h"

#include <algorithm>

#include "base/errors.h"
#include "examples/graph_runner/prepare.h"
#include "graph/ir/graph.h"
#include "graph/passes/specialize.h"

namespace greenroom::runner {

Result<DataSet> DataSet::Open(const Model& model, const std::vector<std::string>& inputs,
                              const std::string& labels) {
  DataSet data{.paths = {{kLabels, labels}}};
  for (const std::string& argument : inputs) {
    GR_ASSIGN(const auto source, SplitInput(model, argument));
    if (!data.paths.insert(source).second)
      return InvalidArgument("input {} is given twice", Quoted(source.first));
  }
  for (const InputSpec& spec : model.inputs()) {
    if (!data.paths.contains(spec.name))
      return InvalidArgument("no file is given for input {}", Quoted(spec.name));
  }
  for (const auto& [name, path] : data.paths) {
    GR_ASSIGN(const NpyFile file, NpyFile::Open(path));
    if (file.type().dims.empty() || file.type().dims[0] == 0)
      return InvalidArgument("{} has no rows", Quoted(path));
    data.types[name] = file.type();
  }
  for (const InputSpec& spec : model.inputs()) {
    DType& dtype = data.types[spec.name].dtype;
    GR_TRY(CheckElementType(data.paths[spec.name], dtype, spec.name, spec.dtype));
    dtype = spec.dtype;
  }
  for (const auto& [name, type] : data.types) {
    if (type.dims[0] == data.rows()) continue;
    return InvalidArgument("{} has {} rows, and {} has {}", Quoted(data.paths[name]), type.dims[0],
                           Quoted(labels), data.rows());
  }
  return data;
}

TensorType DataSet::BatchOf(const std::string& input, std::int64_t batch_size) const {
  TensorType type = types.at(input);
  type.dims[0] = batch_size;
  return type;
}

std::optional<std::int64_t> FixedBatchSize(const Model& model) {
  for (const InputSpec& spec : model.inputs()) {
    if (!spec.dims.empty() && spec.dims[0] > 0) return spec.dims[0];
  }
  return std::nullopt;
}

Result<Model> ForBatchesOf(const Model& model, const DataSet& data, std::int64_t batch_size) {
  InputBindings bindings;
  for (const InputSpec& spec : model.inputs())
    bindings.shapes[spec.name] = data.BatchOf(spec.name, batch_size).dims;
  Graph graph = model.graph();
  GR_ASSIGN(graph.input_specs, NarrowInputs(graph.input_specs, bindings));
  return Model::FromGraph(std::move(graph));
}

}  // namespace greenroom::runner
