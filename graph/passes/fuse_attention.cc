// Finds attention as exporters and the Attention op write it, from the last product backwards.

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "graph/ir/emitter.h"
#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"
#include "graph/passes/patterns.h"

namespace greenroom {
namespace {

constexpr size_t kRank = 4;

struct Attention {
  NodeId last;  // The product with the values.
  Shape scores;
  ValueId q;
  ValueId k;
  ValueId v;
  bool k_is_transposed = true;
  double scale = 1;
  ValueId mask;
  ValueId condition;
  bool hides_if = false;
  double fill = 0;
  bool zeroes_nan = false;
};

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), patterns_(graph) {}

  std::optional<Attention> Match(NodeId id) const {
    const Node* const last = PlainProduct(graph_.nodes[id].outputs[0]);
    if (last == nullptr) return std::nullopt;
    Attention found{.last = id, .v = last->inputs[1]};
    const Node* const softmax = Softmax(last->inputs[0], found);
    if (softmax == nullptr) return std::nullopt;
    found.scores = dims(softmax->inputs[0]);
    const Shape result = dims(last->outputs[0]);
    if (softmax->Int("log") != 0 || softmax->Int("axis") + 1 != std::ssize(found.scores) ||
        result.size() > kRank ||
        !KnownEqual(DimsBetween(result, 0, result.size() - 1),
                    DimsBetween(found.scores, 0, result.size() - 1))) {
      return std::nullopt;
    }
    const ValueId scores = softmax->inputs[0];
    if (MatchScores(scores, found)) return found;
    const Node* const sum = patterns_.SoleProducer(scores, Opcode::kAdd);
    for (size_t i = 0; sum != nullptr && i < 2; ++i) {
      found.mask = sum->inputs[1 - i];
      if (MatchScores(sum->inputs[i], found)) return found;
    }
    return std::nullopt;
  }

 private:
  Shape dims(ValueId value) const { return graph_.shape(value); }

  // A product with constant weights is better packed once.
  const Node* PlainProduct(ValueId value) const {
    const Node* const node = patterns_.Producer(value, kernel_op::kMatMul);
    return node != nullptr && !node->inputs[2].valid() && node->expression.code.empty() &&
                   graph_.constant(node->inputs[1]) == nullptr
               ? node
               : nullptr;
  }

  // Looks through Where(IsNaN(p), 0, p).
  const Node* Softmax(ValueId probabilities, Attention& found) const {
    const Node* const guard = patterns_.SoleProducer(probabilities, Opcode::kWhere);
    if (guard == nullptr) return patterns_.SoleProducer(probabilities, kernel_op::kSoftmax);
    const ValueId raw = guard->inputs[2];
    const Node* const test = patterns_.SoleProducer(guard->inputs[0], Opcode::kIsNaN);
    found.zeroes_nan = test != nullptr && test->inputs[0] == raw && patterns_.uses(raw) == 2 &&
                       patterns_.Scalar(guard->inputs[1]) == 0 &&
                       graph_.SameShape(raw, probabilities);
    return found.zeroes_nan ? patterns_.Producer(raw, kernel_op::kSoftmax) : nullptr;
  }

  ValueId Unscaled(ValueId value, Attention& found, bool must_be_private) const {
    for (int step = 0; step < 3 && (!must_be_private || patterns_.uses(value) == 1); ++step) {
      const auto split = patterns_.SplitFactor(value);
      if (!split) break;
      found.scale *= split->scalar;
      value = split->operand;
    }
    return value;
  }

  // The scores before the additive mask. It changes `result` only if they match.
  bool MatchScores(ValueId scores, Attention& result) const {
    Attention found = result;
    if (const Node* const choice = patterns_.SoleProducer(scores, Opcode::kWhere)) {
      found.hides_if = patterns_.Scalar(choice->inputs[1]).has_value();
      const std::optional<double> fill = patterns_.Scalar(choice->inputs[found.hides_if ? 1 : 2]);
      if (!fill) return false;
      found.condition = choice->inputs[0];
      found.fill = *fill;
      scores = choice->inputs[found.hides_if ? 2 : 1];
    }
    scores = Unscaled(scores, found, /*must_be_private=*/true);
    const Node* const product = PlainProduct(scores);
    if (product == nullptr || patterns_.uses(scores) != 1 ||
        !KnownEqual(dims(scores), found.scores)) {
      return false;
    }
    found.q = Unscaled(product->inputs[0], found, /*must_be_private=*/false);
    found.k = Unscaled(product->inputs[1], found, /*must_be_private=*/false);
    // Far from 1, the product alone could overflow or vanish where the scaled one does not.
    if (!(std::abs(found.scale) >= 1e-4 && std::abs(found.scale) <= 1e4)) return false;
    if (const ValueId k = BeforeMergedTransposition(found.k); k.valid()) {
      found.k = k;
      found.k_is_transposed = false;
    }
    result = std::move(found);
    return true;
  }

  // PyTorch transposes the keys with the batch and the heads merged, which would need a copy.
  ValueId BeforeMergedTransposition(ValueId value) const {
    const Node* const split = patterns_.Producer(value, kernel_op::kReshape);
    if (split == nullptr || dims(value).size() != kRank) return {};
    const Node* const turn = patterns_.Producer(split->inputs[0], kernel_op::kTranspose);
    if (turn == nullptr || turn->Ints("perm") != Dims{0, 2, 1}) return {};
    const Node* const merge = patterns_.Producer(turn->inputs[0], kernel_op::kReshape);
    const Shape d = dims(value);
    return merge != nullptr && KnownEqual(dims(merge->inputs[0]), {d[0], d[1], d[3], d[2]}) &&
                   KnownEqual(dims(merge->outputs[0]), {d[0] * d[1], d[3], d[2]})
               ? merge->inputs[0]
               : ValueId();
  }

  const Graph& graph_;
  const Patterns patterns_;
};

Shape WithLeadingOnes(Shape dims) {
  dims.insert(dims.begin(), kRank - dims.size(), 1);
  return dims;
}

// Appends the kernel and its views. Its output has four axes.
ValueId Emit(Emitter& emit, const Attention& a) {
  const Shape scores = WithLeadingOnes(a.scores);
  const auto heads = [&](ValueId value) {
    const Shape dims = WithLeadingOnes(emit.dims(value));
    return emit.Expand(emit.Reshape(value, dims), {scores[0], scores[1], dims[2], dims[3]});
  };
  const auto for_each_key = [&](ValueId value) {
    if (!value.valid()) return value;
    Shape dims = emit.dims(value);
    if (dims.empty()) dims.push_back(1);
    dims.back() = scores[3];
    return emit.Expand(value, dims);
  };
  const ValueId q = heads(a.q);
  const ValueId k = a.k_is_transposed ? emit.Transpose(heads(a.k), {0, 1, 3, 2}) : heads(a.k);
  const ValueId v = heads(a.v);
  return emit.Kernel(kernel_op::kFusedAttention,
                     {q, k, v, for_each_key(a.mask), for_each_key(a.condition)},
                     {{"scale", static_cast<float>(a.scale)},
                      {"zeroes_nan", std::int64_t{a.zeroes_nan}},
                      {"hides_if", std::int64_t{a.hides_if}},
                      {"fill", static_cast<float>(a.fill)}},
                     {emit.dtype(a.v), {scores[0], scores[1], scores[2], emit.dims(a.v).back()}});
}

}  // namespace

size_t FuseAttention(Graph& graph, Supports supports) {
  if (std::ranges::find(graph.nodes, kernel_op::kSoftmax, &Node::op) == graph.nodes.end()) return 0;
  std::vector<Attention> matches;
  const Matcher matcher(graph);
  for (const NodeId id : graph.nodes.ids()) {
    if (graph.nodes[id].op != kernel_op::kMatMul) continue;
    if (std::optional<Attention> found = matcher.Match(id)) matches.push_back(*std::move(found));
  }
  if (matches.empty()) return 0;

  Emitter emit(graph, FoldNothing);
  IdVector<NodeId, Node> nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(nodes.size() + 8 * matches.size());
  size_t fused = 0;
  auto next = matches.begin();
  for (const NodeId id : nodes.ids()) {
    Node& node = nodes[id];
    if (next != matches.end() && next->last == id) {
      emit.BeginNode(node.name, {});
      const ValueId result = Emit(emit, *next++);
      // Otherwise the new nodes are dead code.
      if (result.valid() && supports(graph, graph.nodes.back())) {
        node.op = kernel_op::kReshape;
        node.inputs = {result};
        ++fused;
      }
    }
    graph.nodes.Add(std::move(node));
  }
  RemoveDeadCode(graph);
  return fused;
}

}  // namespace greenroom
