#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/ir/evaluator.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Follows a model's arithmetic on open sizes, which begins with Shape and ends in the inputs that
// decide other shapes. It knows the elements of small tensors as formulas.
class SizeFolder {
 public:
  static constexpr std::int64_t kMostElements = 2 * kMaxRank;

  // An element. That of a float type is `real`, as for RealOp, unless it is a small whole number.
  struct Number {
    Dim value;
    bool real = false;
  };
  using Numbers = std::vector<Number>;

  SizeFolder(const Graph& graph, const Evaluator& evaluator)
      : graph_(graph), evaluator_(evaluator) {}

  void Remember(ValueId value, Numbers elements) { known_[value] = std::move(elements); }
  // Notes that `node`, which is in the graph, depends on sizes and constants alone, if it does.
  void NoteOrigin(NodeId node);

  // The elements of an integer tensor that it knows.
  std::optional<Shape> Find(ValueId value) const;
  // The one element of a constant or of a tensor that it knows, if that is a whole number.
  std::optional<Dim> WholeNumber(ValueId value) const;
  // The result of `node`, if it knows an input, the others are constants, and it can follow the op.
  std::optional<Numbers> Fold(const Node& node, const TensorType& output) const;
  // A value that depends on sizes and constants alone, at the hints, with guards on those sizes. It
  // is kUnsupported for any other value.
  Result<Tensor> Fix(ValueId value) const;

 private:
  std::optional<Numbers> ElementsOf(ValueId value) const;
  std::optional<Numbers> Moved(const Node& node, const TensorType& output) const;
  std::optional<Numbers> Computed(const Node& node, const TensorType& output) const;
  std::optional<Numbers> Reduced(const Node& node, const TensorType& output) const;
  Result<std::vector<Tensor>> Evaluate(Node node, const std::vector<Tensor>& inputs,
                                       const std::vector<TensorType>& outputs) const;

  const Graph& graph_;
  const Evaluator& evaluator_;
  std::unordered_map<ValueId, Numbers> known_;
  std::unordered_map<ValueId, NodeId> origins_;
};

}  // namespace greenroom
