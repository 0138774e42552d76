#include "graph/ir/custom_op.h"

#include <algorithm>
#include <mutex>

#include "base/worker_pool.h"
#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

Status Lower(const CustomOp& op, OpContext& context) {
  GR_REQUIRE(op.prepare != nullptr, "the custom op has no function to prepare its kernels");
  CustomInputs inputs;
  for (size_t i = 0; i < context.inputs().size(); ++i) {
    GR_REQUIRE(context.has(i), "input {} is left out, which a custom op does not allow", i);
    inputs.push_back(context.type(i).Fix());
    std::optional<Tensor>& value = inputs.constants.emplace_back();
    if (const Tensor* const known = context.emit().constant(context.in(i))) {
      value = *known;
    } else if (i >= op.first_static_input.value_or(OpDef::kMany)) {
      GR_ASSIGN(value, context.StaticInput(i));
    }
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

int CustomLaunch::threads() const { return workers == nullptr ? 1 : workers->threads(); }

Status CustomLaunch::ParallelFor(std::int64_t count, FunctionRef<void(std::int64_t)> task) const {
  if (count <= 0) return {};
  // Enough runs of indices to even out tasks of unequal length.
  const auto parts = static_cast<int>(std::min<std::int64_t>(count, 8 * threads()));
  const auto start = [&](std::int64_t part) {
    return count / parts * part + std::min(part, count % parts);
  };
  std::mutex mutex;
  Status failure;
  const auto run = [&](int part) {
    Status status = CatchExceptions([&] {
      for (std::int64_t i = start(part), end = start(part + 1); i < end; ++i) task(i);
      return Status();
    });
    if (status.ok()) return;
    const std::scoped_lock lock(mutex);
    failure.Update(std::move(status));
  };
  if (workers != nullptr) {
    workers->ParallelFor(parts, run);
  } else {
    for (int part = 0; part < parts; ++part) run(part);
  }
  return failure;
}

std::shared_ptr<const OpDef> DefineCustomOp(CustomOp op) {
  auto def = std::make_shared<OpDef>(op.name, 0, OpDef::kMany);
  def->kind = op.has_side_effects ? OpDef::Kind::kOrdered : OpDef::Kind::kOpaque;
  def->is_custom = true;
  def->first_static_input = op.first_static_input.value_or(OpDef::kMany);
  def->lower = [op = std::move(op)](OpContext& context) { return Lower(op, context); };
  return def;
}

}  // namespace greenroom
