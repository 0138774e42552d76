#include <algorithm>
#include <cmath>

#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"
#include "graph/passes/patterns.h"

namespace greenroom {
namespace {

bool IsPointwise(const Node& conv) {
  const auto all = [&](std::string_view attribute, std::int64_t value) {
    return std::ranges::all_of(conv.Ints(attribute), [&](std::int64_t i) { return i == value; });
  };
  return conv.open_attributes.empty() && conv.Int("group") == 1 && all("kernel_shape", 1) &&
         all("strides", 1) && all("pads_begin", 0) && all("pads_end", 0);
}

bool IsDepthwise(const Graph& graph, const Node& conv) {
  const Dims& weights = graph.type(conv.inputs[1]).dims;
  return !graph.is_open(conv.inputs[1]) && conv.Int("group") == weights[0] && weights[1] == 1;
}

// An epilogue as a Clip, if it is one.
std::optional<Instruction> AsClip(const Expression& epilogue) {
  if (epilogue.code.empty()) return Instruction{.alpha = -HUGE_VALF, .beta = HUGE_VALF};
  if (epilogue.code.size() > 1) return std::nullopt;
  const Instruction& only = epilogue.code[0];
  if (only.opcode == Opcode::kRelu) return Instruction{.alpha = 0, .beta = HUGE_VALF};
  return only.opcode == Opcode::kClip ? std::optional(only) : std::nullopt;
}

// Takes in the pointwise convolution that makes the input, as in an inverted residual block.
std::optional<Node> WithExpansion(const Graph& graph, const Patterns& patterns, Node separable) {
  const Node* const expansion = patterns.SoleProducer(separable.inputs[0], kernel_op::kConv);
  if (expansion == nullptr || !IsPointwise(*expansion) ||
      graph.constant(expansion->inputs[1]) == nullptr)
    return std::nullopt;
  const std::optional<Instruction> clip = AsClip(expansion->expression);
  if (!clip) return std::nullopt;
  separable.inputs[0] = expansion->inputs[0];
  separable.inputs.insert(separable.inputs.end(), {expansion->inputs[1], expansion->inputs[2]});
  separable.attributes.insert({{"expansion_low", clip->alpha}, {"expansion_high", clip->beta}});
  return separable;
}

}  // namespace

size_t FuseSeparableConvolutions(Graph& graph, Supports supports) {
  if (std::ranges::find(graph.nodes, kernel_op::kConv, &Node::op) == graph.nodes.end()) return 0;
  const Patterns patterns(graph);
  size_t fused = 0;
  for (Node& node : graph.nodes) {
    if (node.op != kernel_op::kConv || !IsPointwise(node) ||
        graph.constant(node.inputs[1]) == nullptr) {
      continue;
    }
    const Node* const first = patterns.SoleProducer(node.inputs[0], kernel_op::kConv);
    if (first == nullptr || !IsDepthwise(graph, *first)) continue;
    const std::optional<Instruction> clip = AsClip(first->expression);
    if (!clip) continue;
    Node both = node;
    both.op = kernel_op::kSeparableConv;
    both.inputs[0] = first->inputs[0];
    both.inputs.insert(both.inputs.end(), {first->inputs[1], first->inputs[2]});
    both.attributes = first->attributes;
    both.open_attributes = first->open_attributes;
    both.attributes.insert({{"low", clip->alpha}, {"high", clip->beta}});
    if (std::optional<Node> all = WithExpansion(graph, patterns, both);
        all && supports(graph, *all)) {
      both = *std::move(all);
    } else if (!supports(graph, both)) {
      continue;
    }
    node = std::move(both);
    ++fused;
  }
  if (fused > 0) RemoveDeadCode(graph);
  return fused;
}

}  // namespace greenroom
