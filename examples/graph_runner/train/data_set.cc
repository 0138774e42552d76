#include "examples/graph_runner/train/data_set.h"

#include <algorithm>

#include "base/errors.h"
#include "examples/graph_runner/prepare.h"
#include "graph/ir/graph.h"
#include "graph/passes/specialize.h"

namespace greenroom::runner {
namespace {

Result<Model> Narrowed(const Model& model, const InputBindings& bindings) {
  Graph graph = model.graph();
  GR_ASSIGN(graph.input_specs, NarrowInputs(graph.input_specs, bindings));
  return Model::FromGraph(std::move(graph));
}

Status JoinBatches(DataSet& data) {
  for (auto& [name, type] : data.types) {
    Dims& dims = type.dims;
    if (dims.size() < 2 || dims[1] == 0 || dims[1] != data.batch_size.value_or(dims[1])) {
      return InvalidArgument("{} is {}, and the files must all begin with equal batches, or none",
                             Quoted(data.paths[name]), ToString(dims));
    }
    data.batch_size = dims[1];
    dims[1] *= dims[0];
    dims.erase(dims.begin());
  }
  return {};
}

}  // namespace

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
  const auto has_extra_axis = [&](const InputSpec& spec) {
    return spec.has_rank && !spec.dims.empty() &&
           data.types[spec.name].dims.size() == spec.dims.size() + 1;
  };
  if (std::ranges::any_of(model.inputs(), has_extra_axis)) GR_TRY(JoinBatches(data));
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

TensorType DataSet::BatchOf(const std::string& input, std::int64_t size) const {
  TensorType type = types.at(input);
  type.dims[0] = size;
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
  return Narrowed(model, bindings);
}

Result<Model> WithDims(const Model& model, const std::vector<std::string>& dims) {
  CompileOptions parsed;
  for (const std::string& argument : dims) GR_TRY(ParseDim(argument, parsed));
  return Narrowed(model, {parsed.dims, {}, {}, parsed.dim_ranges});
}

}  // namespace greenroom::runner
