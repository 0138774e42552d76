// The gradient of a custom op, which is another custom op.

#include "graph/gradients/backward.h"
#include "graph/ir/custom_op.h"

namespace greenroom {

Status CustomRule(Backward& back) {
  Emitter& emit = back.emit();
  const Node& node = back.node();
  if (node.custom->gradient == nullptr) return Unsupported("the custom op brings no gradient");
  std::vector<ValueId> operands = node.inputs;
  operands.insert(operands.end(), node.outputs.begin(), node.outputs.end());
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (IsFloat(emit.dtype(back.out(i)))) operands.push_back(back.DyOrZeros(i));
  }
  std::vector<size_t> real_inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (IsFloat(emit.dtype(back.in(i)))) real_inputs.push_back(i);
  }
  const std::shared_ptr<const OpDef> def = DefineCustomOp(*node.custom->gradient);
  const Result<std::vector<ValueId>> gradients =
      back.op().Call({def.get(), kNewestOpset, std::move(operands),
                      node.custom->gradient_attributes, real_inputs.size()});
  GR_TRY(gradients.status().In("its gradient " + Quoted(def->name)));
  for (size_t i = 0; i < real_inputs.size(); ++i) {
    const SymbolicType given = emit.type((*gradients)[i]);
    const SymbolicType wanted = emit.type(back.in(real_inputs[i]));
    GR_REQUIRE(given == wanted, "its gradient {} gives {} for input {}, which is {}",
               Quoted(def->name), given.ToString(), real_inputs[i], wanted.ToString());
    back.Give(real_inputs[i], (*gradients)[i]);
  }
  return {};
}

}  // namespace greenroom
