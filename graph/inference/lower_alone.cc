#include "graph/inference/lower_alone.h"

#include <algorithm>
#include <array>

#include "graph/inference/small_constants.h"
#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

bool NeedsSession(const Node& node) {
  static constexpr auto kDependOnRanks = std::to_array<std::string_view>(
      {"ai.greenroom.AllGather", "ai.greenroom.Broadcast", "ai.greenroom.ReduceScatter"});
  return node.def->kind == OpDef::Kind::kFlow || std::ranges::count(kDependOnRanks, node.op) > 0;
}

ValueId Bind(const ValueFacts& facts, Graph& graph, Emitter& emitter) {
  if (facts.constant) return emitter.Constant(*facts.constant);
  if (facts.sizes) return emitter.Sizes(*facts.sizes, facts.type.hint());
  const ValueId value = graph.AddSymbolic("", facts.type);
  graph.values[value].kind = facts.kind;
  return value;
}

ValueFacts FactsOf(const Graph& graph, ValueId value, const Node* producer) {
  ValueFacts facts{graph.symbolic_type(value), graph.values[value].kind};
  if (const Tensor* const data = graph.constant(value)) facts.constant = *data;
  if (producer == nullptr) return facts;
  if (producer->op == kernel_op::kSizes) facts.sizes = producer->Sizes("values");
  if (producer->in_place > 0) facts.kind = ValueKind::kVariable;
  return facts;
}

// Whether `error` may only mean that some elements are not known here.
bool WantsElements(const Node& node, const OperandFacts& inputs, const Status& error,
                   bool left_unfolded) {
  const OpDef& def = *node.def;
  bool lacks_static = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    left_unfolded |= inputs[i]->foldable;
    lacks_static |= def.IsStatic(i) && !inputs[i]->has_elements();
  }
  if (def.is_custom) return left_unfolded || lacks_static;
  // A function body does not declare which of its inputs decide shapes.
  const bool is_function = node.def != FindOp(node.op);
  return error.code() == StatusCode::kUnsupported &&
         (left_unfolded || lacks_static || def.measure != nullptr || is_function);
}

}  // namespace

Result<OperandFacts> LowerAlone(const Node& node, const OperandFacts& inputs,
                                const std::shared_ptr<Symbols>& symbols) {
  OperandFacts outputs(node.outputs.size());
  if (NeedsSession(node)) return outputs;
  Graph graph;
  graph.symbols = symbols;
  bool left_unfolded = false;
  Emitter emitter(graph, [&](const Graph& scope, const Node& constant) {
    Result<std::vector<Tensor>> folded = EvaluateSmallConstants(scope, constant);
    left_unfolded |= !folded.ok();
    return folded;
  });
  emitter.BeginNode(node.name, {});
  OpCall call{node.def.get(), node.opset, {}, node.attributes, node.outputs.size()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    call.inputs.push_back(inputs[i] ? Bind(*inputs[i], graph, emitter) : ValueId());
    if (call.inputs[i].valid()) graph.values[call.inputs[i]].name = Format("input {}", i);
  }
  const Result<std::vector<ValueId>> results =
      CatchExceptions([&] { return OpContext::Lower(emitter, call); });
  if (!results.ok()) {
    if (WantsElements(node, inputs, results.status(), left_unfolded)) return outputs;
    return results.status();
  }

  const bool foldable = node.def->kind == OpDef::Kind::kPure &&
                        std::ranges::all_of(inputs, [](const std::optional<ValueFacts>& input) {
                          return !input || input->has_elements() || input->foldable;
                        });
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueId value = (*results)[i];
    if (!value.valid()) continue;
    const NodeId producer = producers[value];
    outputs[i] = FactsOf(graph, value, producer.valid() ? &graph.nodes[producer] : nullptr);
    outputs[i]->foldable = foldable && !outputs[i]->has_elements();
  }
  return outputs;
}

}  // namespace greenroom
