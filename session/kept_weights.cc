#include "session/kept_weights.h"

#include <cstdlib>
#include <map>

#include "base/scratch/weight_pages.h"
#include "base/text.h"
#include "graph/ir/graph.h"

namespace greenroom {
namespace {

// Less than this is not worth a file.
constexpr Bytes kLeastMoved = Bytes::MiB(16);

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

// Not /tmp, which is often in memory itself.
std::string TemporaryFolder() {
  const char* const chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

}  // namespace

KeptWeights::KeptWeights(const Model& model, const std::string& swap_directory,
                         const Logger& logger) {
  std::map<const void*, Holders> weights;
  CountHolders(model.graph(), weights);
  Bytes movable;
  for (const auto& [address, holders] : weights) {
    // A weight that goes with the model is freed as soon as it is copied.
    if (!model.has_copies() && holders.storage->use_count() <= holders.in_model) continue;
    movable += MovableSize(blocks_.emplace_back(*holders.storage));
  }
  if (movable < kLeastMoved) return;
  const Status moved =
      MoveToFile(blocks_, swap_directory.empty() ? TemporaryFolder() : swap_directory);
  if (moved.ok()) return;
  logger.Warning(
      Format("the model's own {} of weights stay in memory, outside the budget: {}. "
             "Free the model, or set TMPDIR to a folder with room.",
             movable.ToString(), moved.message()));
}

KeptWeights::~KeptWeights() {
  for (const std::shared_ptr<void>& block : blocks_) DropIfMoved(block);
}

}  // namespace greenroom
