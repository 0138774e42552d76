// ONNX Runtime's GELUs, and its matmuls and convolutions with an activation.

#include <algorithm>

#include "graph/ops/families.h"
#include "graph/ops/microsoft/parts.h"

namespace greenroom {
namespace microsoft {
namespace {

Status Activate(OpContext& op, Instruction function) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType());
  const ValueId x = Plus(op, Wide(op, 0), 1);
  return op.Return(op.emit().Elementwise(function, {x}, op.dtype(0)));
}

// `parameters` are those of the ONNX op that the attribute `activation` names, in its order.
Result<ValueId> Activated(OpContext& op, ValueId x, const std::vector<float>& parameters) {
  const std::string name = op.String("activation", "");
  if (name.empty()) return x;
  const size_t needed = name == "Clip" || name == "HardSigmoid" ? 2 : name == "LeakyRelu" ? 1 : 0;
  if (needed == 0 && name != "Relu" && name != "Sigmoid" && name != "Tanh" && name != "Softplus")
    return Unsupported("the activation {} is not supported", Quoted(name));
  Attributes attributes;
  for (size_t i = 0; i < std::min(needed, parameters.size()); ++i)
    attributes[name == "Clip" ? (i == 0 ? "min" : "max") : (i == 0 ? "alpha" : "beta")] =
        parameters[i];
  return op.Op(name, {x}, attributes);
}

Status FusedConv(OpContext& op) {
  ValueId y = op.Op("Conv", {op.in(0), op.in(1), op.in(2)},
                    AttributesBut(op, {"activation", "activation_params"}));
  if (op.has(3)) y = op.Op("Add", {y, op.in(3)});
  const auto parameters = op.Find<std::vector<float>>("activation_params");
  GR_ASSIGN(y, Activated(op, y, parameters.value_or(std::vector<float>())));
  return op.Return(y);
}

Status FusedGemm(OpContext& op) {
  std::vector<float> parameters;
  for (const char* const name : {"activation_alpha", "activation_beta"}) {
    if (const std::optional<float> value = op.Find<float>(name)) parameters.push_back(*value);
  }
  const Attributes attributes =
      AttributesBut(op, {"activation", "activation_alpha", "activation_beta"});
  GR_ASSIGN(const ValueId y, Activated(op, op.Op("Gemm", op.inputs(), attributes), parameters));
  return op.Return(y);
}

Status FusedMatMul(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const auto operand = [&](size_t i, const char* transposed, const char* batch_transposed) {
    Dims order = AllAxes(op.dims(i).size());
    const bool is_matrix = order.size() > 1;
    if (op.Int(batch_transposed, 0) != 0 && is_matrix)
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (op.Int(transposed, 0) != 0 && is_matrix) std::iter_swap(order.end() - 1, order.end() - 2);
    return op.emit().Transpose(op.in(i), order);
  };
  const ValueId y =
      op.Op("MatMul", {operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")});
  return op.Return(Times(op, y, op.Float("alpha", 1)));
}

}  // namespace
}  // namespace microsoft

std::vector<OpDef> FusedOps() {
  using microsoft::Activate;
  const auto gelu = [](OpContext& op) { return Activate(op, {Opcode::kGelu}); };
  return {
      {MicrosoftOpName("Gelu"), 1, 1, gelu},
      {MicrosoftOpName("BiasGelu"), 2, 2, gelu},
      {MicrosoftOpName("FastGelu"), 1, 2,
       [](OpContext& op) { return Activate(op, {Opcode::kGeluTanh}); }},
      {MicrosoftOpName("QuickGelu"), 1, 1,
       [](OpContext& op) {
         return Activate(op, {.opcode = Opcode::kSwish, .alpha = op.Float("alpha", 1.702F)});
       }},
      {MicrosoftOpName("FusedConv"), 2, 4, microsoft::FusedConv},
      {MicrosoftOpName("FusedGemm"), 2, 3, microsoft::FusedGemm},
      {MicrosoftOpName("FusedMatMul"), 2, 2, microsoft::FusedMatMul},
  };
}

}  // namespace greenroom
