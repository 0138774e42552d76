#include "graph/io/onnx/schema_cache.h"

#include <algorithm>
#include <utility>

namespace greenroom {

const onnx::OpSchema* SchemaCache::Find(const std::string& op, int opset) const {
  const std::span<const SchemaMaker> makers = SchemaMakers();
  const auto later =
      std::ranges::upper_bound(makers, std::pair(std::string_view(op), opset), std::less(),
                               [](const SchemaMaker& m) { return std::pair(m.op, m.since); });
  if (later == makers.begin() || std::prev(later)->op != op) return nullptr;
  const SchemaMaker* const maker = &*std::prev(later);

  const std::scoped_lock lock(mutex_);
  auto known = made_.find(maker);
  if (known == made_.end()) {
    onnx::OpSchema schema = maker->make();
    schema.Finalize();
    known = made_.emplace(maker, std::move(schema)).first;
  }
  return &known->second;
}

}  // namespace greenroom
