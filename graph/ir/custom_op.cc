#include "graph/ir/custom_op.h"

#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

Status Lower(const CustomOp& op, OpContext& context) {
  GR_REQUIRE(op.prepare != nullptr, "the custom op has no function to prepare its kernels");
  std::vector<TensorType> inputs;
  for (size_t i = 0; i < context.inputs().size(); ++i) {
    GR_REQUIRE(context.has(i), "input {} is left out, which a custom op does not allow", i);
    inputs.push_back(context.type(i).Fix());
  }
  GR_ASSIGN(CustomKernel kernel,
            CatchExceptions([&] { return op.prepare(inputs, context.ReadAllAttributes()); }));
  GR_REQUIRE(kernel.launch != nullptr, "the custom op gave no function to launch");
  GR_REQUIRE(!kernel.outputs.empty() && kernel.outputs.size() == context.output_count(),
             "the custom op gives {} outputs, and the node has {}", kernel.outputs.size(),
             context.output_count());
  GR_REQUIRE(kernel.workspace <= kMaxTensorBytes, "the custom op asks for a workspace of {}",
             kernel.workspace.ToString());
  return context.Return(context.emit().Custom(
      op.name, context.inputs(),
      std::make_shared<BoundCustomKernel>(op.backend, op.has_side_effects, std::move(kernel),
                                          op.gradient, context.ReadAllAttributes())));
}

}  // namespace

std::shared_ptr<const OpDef> DefineCustomOp(CustomOp op) {
  auto def = std::make_shared<OpDef>(op.name, 0, OpDef::kMany);
  def->kind = op.has_side_effects ? OpDef::Kind::kOrdered : OpDef::Kind::kOpaque;
  def->is_custom = true;
  def->lower = [op = std::move(op)](OpContext& context) { return Lower(op, context); };
  return def;
}

}  // namespace greenroom
