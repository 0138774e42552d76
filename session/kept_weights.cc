#include "session/kept_weights.h"

#include <map>

#include "base/errors.h"
#include "base/scratch/scratch_file.h"
#include "base/scratch/weight_pages.h"
#include "base/text.h"
#include "graph/ir/graph.h"

namespace greenroom {
namespace {

struct Holders {
  const std::shared_ptr<void>* storage = nullptr;
  std::int64_t in_model = 0;
};

void CountHolders(const Graph& graph, std::map<const void*, Holders>& weights) {
  for (const Value& value : graph.values) {
    if (!value.data) continue;
    Holders& holders = weights[value.data->storage().get()];
    holders = {&value.data->storage(), holders.in_model + 1};
  }
  for (const Node& node : graph.nodes) {
    for (const Subgraph& body : node.subgraphs) CountHolders(*body.graph, weights);
  }
}

}  // namespace

KeptWeights::KeptWeights(const Model& model, Keeper keeper, const std::string& swap_directory,
                         const Logger& logger) {
  std::map<const void*, Holders> weights;
  CountHolders(model.graph(), weights);
  std::vector<std::shared_ptr<void>> blocks;
  Bytes movable;
  for (const auto& [address, holders] : weights) {
    // A weight that goes with the model is freed as soon as it is copied.
    if (keeper == Keeper::kHost && !model.has_copies() &&
        holders.storage->use_count() <= holders.in_model)
      continue;
    movable += MovableSize(blocks.emplace_back(*holders.storage));
  }
  blocks_.assign(blocks.begin(), blocks.end());
  if (movable < kLeastWorthAFile) return;
  const Result<std::string> folder = FolderWithRoom(swap_directory, movable);
  const Status moved = folder.ok() ? MoveToFile(blocks, *folder) : folder.status();
  if (moved.ok()) return;
  const std::string message = Format(
      "the model's own {} of weights stay in memory, outside any budget: {}. Set TMPDIR to a "
      "folder with room.",
      movable.ToString(), moved.message());
  keeper == Keeper::kHost ? logger.Warning(message) : logger.Debug(message);
}

void KeptWeights::DropPages() const {
  for (const std::weak_ptr<void>& block : blocks_) DropIfMoved(block.lock());
}

}  // namespace greenroom
