#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/inference/lower_alone.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Works out the types of a Model's graph before compilation, as they are asked for, by lowering one
// node at a time. The graph may grow meanwhile, and must outlive this. Not thread-safe.
//
// What depends on open sizes is lowered for a few trial values of them, and a size is fixed only if
// the trials agree. A failure is a mistake only if no other sizes or values could mend it;
// otherwise the node's results are merely unknown.
class TypeInference {
 public:
  // What the node reads in the place of its input `value`.
  using Rewiring = std::function<ValueId(NodeId node, ValueId value)>;

  explicit TypeInference(const Graph& graph, Rewiring rewiring = nullptr);

  // An error is a mistake in one of the nodes that `value` is computed from.
  Result<InputSpec> TypeOf(ValueId value);
  // The same errors, for a node that is not in the graph yet, although its outputs are. Unless it
  // fails, the node must be added.
  Status Admit(const Node& node);
  // Whether a node gives the same types, whichever of the two it reads.
  bool Interchangeable(ValueId a, ValueId b);

 private:
  struct Trial {
    std::int64_t size = 0;
    std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>();
    std::map<std::string, Dim> named;
  };
  struct Known {
    // One for each trial, or a single one if it does not depend on open sizes, or none.
    OperandFacts facts;
    Status mistake;

    bool is_open() const { return facts.size() > 1; }
    const std::optional<ValueFacts>& In(size_t trial) const { return facts[is_open() ? trial : 0]; }
  };

  const Known& Find(ValueId value);
  std::vector<ValueId> InputsOf(NodeId node) const;
  Known OfSource(ValueId value);
  // One for each output. Its inputs are known.
  std::vector<Known> OfResults(const Node& node, const std::vector<ValueId>& inputs);
  void Keep(const Node& node, std::vector<Known> results);
  // For a node that has failed in every trial.
  Status MistakeAtAllSizes(const Node& node, const std::vector<ValueId>& inputs) const;
  InputSpec Merged(const Known& known) const;
  static Shape ShapeIn(Trial& trial, const InputSpec& spec);

  const Graph& graph_;
  const Rewiring rewiring_;
  std::vector<Trial> trials_;
  std::map<ValueId, Known> known_;
  std::map<ValueId, NodeId> producers_;
  size_t indexed_nodes_ = 0;
};

}  // namespace greenroom
