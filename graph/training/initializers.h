// The named tensors of a Model's graph.
#pragma once

#include <map>
#include <string>

#include "graph/ir/graph.h"

namespace greenroom {

// The constants and variables, by name. Exporters store equal weights once, and give the others
// their names through Identity nodes, so the results of those count too.
class Initializers {
 public:
  explicit Initializers(const Graph& graph);

  const std::map<std::string, ValueId>& by_name() const { return by_name_; }
  // Null unless `value` is one.
  const Tensor* Find(ValueId value) const;

 private:
  std::map<std::string, ValueId> by_name_;
  std::map<ValueId, Tensor> data_;
};

// Gives an initializer a tensor of its own, and parts it from the one that it named.
void StoreInitializer(Graph& graph, ValueId value, ValueKind kind, Tensor data);
// Drops the Identity nodes that this has made idle.
void DropIdleAliases(Graph& graph);

}  // namespace greenroom
