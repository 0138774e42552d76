// ExportModel, of files.h.

#include "base/errors.h"
#include "graph/gradients/backward.h"
#include "graph/training/initializers.h"
#include "session/all_variables.h"
#include "session/files.h"

namespace greenroom {
namespace {

Status TakeWeights(Graph& graph, const AllVariables& all) {
  if (!all.sharded.empty())
    return Unsupported("a session with sharded variables cannot export; save a checkpoint");
  Initializers initializers(graph);
  size_t taken = 0;
  for (const auto& [name, id] : initializers.by_name()) {
    if (graph.values[id].kind == ValueKind::kVariable) graph.values[id].kind = ValueKind::kConstant;
    const auto trained = all.types.find(name);
    if (trained == all.types.end()) continue;
    if (const TensorType type = initializers.Find(id)->type(); type != trained->second) {
      return InvalidArgument("the model's {} is {}, and the session's is {}", Quoted(name),
                             type.ToString(), trained->second.ToString());
    }
    GR_ASSIGN(Tensor value, all.cached.contains(name) ? all.store.ReadRows(name, 0, trained->second)
                                                      : all.store.Read(name));
    initializers.Store(id, ValueKind::kConstant, std::move(value));
    ++taken;
  }
  if (taken == 0) return InvalidArgument("the model has none of the session's variables");
  initializers.Finish();
  return {};
}

}  // namespace

Status ExportModel(const std::string& path, const Model& model, Session& session) {
  return CatchExceptions([&]() -> Status {
    Graph graph = model.graph();
    graph.precompiled = nullptr;
    for (const Node& node : graph.nodes) {
      if (node.op == "ai.greenroom.Assign" || node.op == kGradientOp) {
        return InvalidArgument(
            "the model has {}, so it is a training step; export the model for inference",
            node.Describe());
      }
    }
    GR_TRY(AllVariables::With(session,
                              [&](const AllVariables& all) { return TakeWeights(graph, all); }));
    GR_ASSIGN(const Model trained, Model::FromGraph(std::move(graph)));
    return SaveModel(path, trained);
  });
}

}  // namespace greenroom
