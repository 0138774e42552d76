#include "graph/ir/model.h"

#include "base/text.h"
#include "graph/inference/type_inference.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"
#include "graph/ir/validate.h"

namespace greenroom {

std::string InputSpec::ShapeToString() const {
  if (!has_rank) return "[...]";
  std::vector<std::string> parts;
  for (size_t i = 0; i < dims.size(); ++i) {
    const std::string unknown = dim_names.empty() || dim_names[i].empty() ? "?" : dim_names[i];
    parts.push_back(dims[i] == kUnknown ? Printable(unknown) : std::to_string(dims[i]));
  }
  return "[" + Join(parts) + "]";
}

Result<Model> Model::FromGraph(Graph graph) {
  GR_TRY(ValidateAndSort(graph));
  MarkInputsThatDecideShapes(graph);
  return Model(std::make_shared<const Graph>(std::move(graph)));
}

const std::vector<InputSpec>& Model::inputs() const { return graph_->input_specs; }

const std::vector<std::string>& Model::defaulted_inputs() const { return graph_->defaulted_inputs; }

std::vector<std::string> Model::output_names() const {
  std::vector<std::string> names;
  names.reserve(graph_->outputs.size());
  for (const Graph::Output& output : graph_->outputs) names.push_back(output.name);
  return names;
}

std::vector<InputSpec> Model::outputs() const {
  TypeInference inference(*graph_);
  std::vector<InputSpec> specs;
  for (size_t i = 0; const auto& [name, value] : graph_->outputs) {
    const InputSpec unknown{.has_rank = false, .has_dtype = false};
    InputSpec spec =
        graph_->output_specs.empty() ? unknown : graph_->output_specs[i++].value_or(unknown);
    if (!spec.has_rank && spec.is_tensor()) {
      // Compilation reports a mistake.
      if (Result<InputSpec> inferred = inference.TypeOf(value);
          inferred.ok() && inferred->has_dtype)
        spec = *std::move(inferred);
    }
    spec.name = name;
    specs.push_back(std::move(spec));
  }
  return specs;
}

const ModelMetadata& Model::metadata() const { return graph_->metadata; }

}  // namespace greenroom
