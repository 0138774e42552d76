#include "graph/model.h"

#include <ranges>

#include "base/text.h"
#include "graph/graph.h"
#include "graph/op_def.h"
#include "graph/validate.h"

namespace greenroom {
namespace {

void MarkInputsThatDecideShapes(Graph& graph) {
  IdVector<ValueId, bool> needed(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    bool result_needed = false;
    for (const ValueId output : node.outputs) result_needed |= output.valid() && needed[output];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i].valid() || node.def->reads_only_shapes) continue;
      if (result_needed || i >= node.def->first_static_input) needed[node.inputs[i]] = true;
    }
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    graph.input_specs[i].decides_shapes = needed[graph.inputs[i]];
  }
}

}  // namespace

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

std::vector<std::string> Model::output_names() const {
  std::vector<std::string> names;
  names.reserve(graph_->outputs.size());
  for (const Graph::Output& output : graph_->outputs) names.push_back(output.name);
  return names;
}

}  // namespace greenroom
