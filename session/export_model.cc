// ExportModel, of files.h.

#include "base/errors.h"
#include "device/collective/host_exchange.h"
#include "graph/gradients/backward.h"
#include "graph/ir/digest.h"
#include "graph/training/initializers.h"
#include "session/all_variables.h"
#include "session/files.h"

namespace greenroom {
namespace {

constexpr std::string_view kName = "exporting a model";

bool Writes(const AllVariables& all) { return all.sharded.empty() || all.replicas->rank() == 0; }

Result<Tensor> WholeValue(const AllVariables& all, const std::string& name) {
  if (all.cached.contains(name)) return all.store.ReadRows(name, 0, all.types.at(name));
  if (!all.sharded.contains(name)) return all.store.Read(name);
  GR_TRY(Agree(*all.replicas, kName, {.exchanges = Digest().Add(kName).Add(name).value()}));
  return all.Gather(kName, name);
}

Status TakeWeights(Graph& graph, const AllVariables& all) {
  const Initializers initializers(graph);
  size_t taken = 0;
  for (const auto& [name, id] : initializers.by_name()) {
    if (graph.values[id].kind == ValueKind::kVariable) graph.values[id].kind = ValueKind::kConstant;
    const auto trained = all.types.find(name);
    if (trained == all.types.end()) continue;
    if (const TensorType type = initializers.Find(id)->type(); type != trained->second) {
      return InvalidArgument("the model's {} is {}, and the session's is {}", Quoted(name),
                             type.ToString(), trained->second.ToString());
    }
    GR_ASSIGN(Tensor value, WholeValue(all, name));
    if (Writes(all)) StoreInitializer(graph, id, ValueKind::kConstant, std::move(value));
    ++taken;
  }
  if (taken == 0) return InvalidArgument("the model has none of the session's variables");
  DropIdleAliases(graph);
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
    bool writes = true;
    GR_TRY(AllVariables::With(session, [&](const AllVariables& all) {
      writes = Writes(all);
      return TakeWeights(graph, all);
    }));
    if (!writes) return {};
    GR_ASSIGN(const Model trained, Model::FromGraph(std::move(graph)));
    return SaveModel(path, trained);
  });
}

}  // namespace greenroom
