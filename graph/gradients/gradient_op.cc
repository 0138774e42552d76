// ai.greenroom.Gradient (y, x...) -> dx...: walks back over the kernel graph that is there so far.

#include <algorithm>

#include "graph/gradients/backward.h"
#include "graph/gradients/gradient_sums.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/ops/families.h"
#include "graph/passes/recognize_functions.h"

namespace greenroom {
namespace {

GradientRules AllRules() {
  GradientRules rules;
  for (const auto family : {ElementwiseRules, IndexRules, LayerRules, RecurrentRules, ReduceRules,
                            SamplingRules, ScatterRules, SignalRules})
    rules.merge(family());
  return rules;
}

Status CheckArguments(const OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_REQUIRE(ElementCount(op.dims(0)) == 1, "the loss is {}, and must be one number",
             op.type(0).ToString());
  GR_REQUIRE(op.output_count() + 1 == op.inputs().size(), "it has {} outputs for {} gradients",
             op.output_count(), op.inputs().size() - 1);
  for (size_t i = 1; i < op.inputs().size(); ++i) {
    const Value& x = op.emit().graph().values[op.in(i)];
    GR_REQUIRE(x.kind == ValueKind::kVariable || x.kind == ValueKind::kInput,
               "{} is neither a variable nor an input, so it has no gradient", Quoted(x.name));
    GR_REQUIRE(IsFloat(x.type.dtype), "{} is {}, so it has no gradient", Quoted(x.name),
               NameOf(x.type.dtype));
  }
  return {};
}

// A function that the model spells out is differentiated whole. Nothing more then reads the steps
// between, so they fuse later as they do for inference. It is a copy, since emitting moves nodes.
Node AsOneFunction(const Patterns& forward, const Node& node) {
  return RecognizeFunction(forward, node).value_or(node);
}

Status Gradient(OpContext& op) {
  GR_TRY(CheckArguments(op));
  Emitter& emit = op.emit();
  const Graph& graph = emit.graph();
  const GradientRules rules = AllRules();
  const Patterns forward(graph);
  const std::span sources = std::span(op.inputs()).subspan(1);
  GradientSums sums(op, sources);
  size_t position = graph.nodes.size();
  if (sums.Wants(op.in(0))) sums.Add(op.in(0), emit.Fill(1, op.type(0)));
  while (position-- > 0) {
    const Node& lowered = graph.nodes[NodeId(position)];
    if (std::ranges::none_of(lowered.outputs, [&](ValueId v) { return sums.Has(v); })) continue;
    const Node node = AsOneFunction(forward, lowered);
    const auto rule = rules.find(node.op);
    if ((rule == rules.end() && node.custom == nullptr) ||
        (node.op != kernel_op::kElementwise && !node.expression.code.empty()))
      return Unsupported("{} has no gradient", node.Describe());
    emit.Rename(node.name + "/gradient");
    Backward backward(op, forward, node, sums);
    GR_TRY(emit.status());
    Status status = node.custom != nullptr ? CustomRule(backward) : rule->second(backward);
    status.Update(emit.status());
    if (!status.ok()) return status.In(node.Describe());
  }
  std::vector<ValueId> gradients;
  for (const ValueId x : sources) {
    const ValueId total = sums.Total(x);
    gradients.push_back(total.valid() ? total : emit.Fill(0, emit.type(x)));
  }
  return op.Return(std::move(gradients));
}

}  // namespace

std::vector<OpDef> GradientOps() {
  return {{.name = std::string(kGradientOp),
           .required_inputs = 2,
           .max_inputs = OpDef::kMany,
           .lower = Gradient,
           .kind = OpDef::Kind::kOpaque}};
}

}  // namespace greenroom
