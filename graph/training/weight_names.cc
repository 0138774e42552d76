// WeightNames, of graph_builder.h.

#include <algorithm>
#include <set>

#include "graph/graph_builder.h"
#include "graph/ir/op_def.h"
#include "graph/training/initializers.h"

namespace greenroom {
namespace {

// The quantised ops, in whichever domain. Their floating-point initializers are mostly scales.
bool IsQuantized(std::string_view op) {
  const auto has = [&](std::string_view part) { return op.find(part) != std::string_view::npos; };
  return has("uantize") || has("QLinear") || has("Integer") || has("NBits");
}

// Models hide a score with -10,000 or less.
bool IsMask(const Tensor& data) {
  return std::ranges::any_of(data.ToDoubles(), [](double value) { return value <= -1e4; });
}

bool IsNoWeight(const Node& node, size_t input, const Tensor& data) {
  return node.def->IsStatic(input) || (node.op == "BatchNormalization" && input >= 3) ||
         (input > 0 && IsQuantized(node.op)) ||
         ((node.op == "Add" || node.op == "Where" || node.op == "Attention") && IsMask(data));
}

}  // namespace

std::vector<std::string> WeightNames(const Model& model) {
  const Graph& graph = model.graph();
  const Initializers initializers(graph);
  std::set<ValueId> others;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor* const data = initializers.Find(node.inputs[i]);
      if (data != nullptr && IsFloat(data->dtype()) && IsNoWeight(node, i, *data))
        others.insert(node.inputs[i]);
    }
  }
  std::vector<std::string> names;
  for (const auto& [name, id] : initializers.by_name()) {
    const Tensor& data = *initializers.Find(id);
    if (IsFloat(data.dtype()) && !data.dims().empty() && data.size() > 0 && !others.contains(id))
      names.push_back(name);
  }
  return names;
}

}  // namespace greenroom
