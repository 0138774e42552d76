#include "device/cuda/kernels/epilogue.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "device/cuda/kernels/chain_source.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cuda {
namespace {

// The node's expression, after the addition of its bias if it has one. That is the last input.
Expression WithBias(const Node& node) {
  const size_t inputs = std::max<size_t>(node.expression.inputs, 1);
  if (!node.inputs[kBiasInput].valid()) return {DType::kFloat32, inputs, node.expression.code};
  const auto bias = static_cast<std::uint8_t>(inputs);
  Expression expression{DType::kFloat32, inputs + 1, {{Opcode::kAdd, {0, bias}}}};
  for (Instruction instruction : node.expression.code) {
    for (std::uint8_t& operand : instruction.operands) {
      if (operand == 0) {
        operand = bias + 1;
      } else if (operand >= inputs) {
        operand += 2;
      }
    }
    expression.code.push_back(instruction);
  }
  return expression;
}

}  // namespace

std::optional<SimpleEpilogue> SimpleEpilogue::Of(const Node& node) {
  std::span<const Instruction> code = node.expression.code;
  SimpleEpilogue epilogue;
  if (!code.empty() && code[0].opcode == Opcode::kAdd && node.expression.inputs == 2 &&
      code[0].operands[0] != code[0].operands[1]) {
    epilogue.adds_residual = true;
    code = code.subspan(1);
  }
  if (code.empty()) return epilogue;
  const size_t sum = epilogue.adds_residual ? node.expression.inputs : 0;
  if (code.size() > 1 || OperandCount(code[0].opcode) > 1 || code[0].operands[0] != sum) {
    return std::nullopt;
  }
  epilogue.activation = code[0];
  return epilogue;
}

bool SupportsEpiloguePass(const Node& node) { return CanCompile(WithBias(node)); }

void PlanEpilogueInputs(const KernelRequest& request, KernelPlan& plan) {
  plan.inputs.resize(kBiasInput + 1);
  if (request.has(kBiasInput))
    plan.inputs[kBiasInput] = Layout::Dense(request.input(kBiasInput).dims);
  plan.inputs.resize(request.node.inputs.size(), plan.outputs[0]);
}

Result<std::optional<ElementwiseLaunch>> PrepareEpiloguePass(const KernelRequest& request, Gpu& gpu,
                                                             const Layout& output,
                                                             size_t channel_axis) {
  const Expression expression = WithBias(request.node);
  if (expression.code.empty()) return std::optional<ElementwiseLaunch>();
  const DType dtype = request.output().dtype;
  std::vector<ElementwiseLaunch::Operand> operands = {{std::nullopt, dtype, output}};
  for (size_t i = kernel_op::kFirstEpilogueInput; i < request.node.inputs.size(); ++i) {
    operands.push_back({i, dtype, output});
  }
  if (request.has(kBiasInput)) {
    Layout bias{output.dims, Dims(output.rank(), 0)};
    bias.strides[channel_axis] = 1;
    operands.push_back({kBiasInput, dtype, std::move(bias)});
  }
  GR_ASSIGN(ElementwiseLaunch pass,
            ElementwiseLaunch::Prepare(gpu, expression, operands, operands[0]));
  return std::optional(std::move(pass));
}

}  // namespace greenroom::cuda
