#include "program/kernel_recipe.h"

#include <algorithm>

#include "base/errors.h"
#include "base/short_list.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

class NoKernel final : public Kernel {
 public:
  Status Launch(const LaunchArgs& /*args*/) const override { return {}; }
};

// Runs a kernel on some of the operands, and on copies in the workspace of those that lie wrongly.
class AdaptedKernel final : public Kernel {
 public:
  struct Copy {
    size_t operand;
    size_t offset;
    std::unique_ptr<Kernel> kernel;
  };

  Status Launch(const LaunchArgs& args) const override {
    ShortList<void*, 8> inputs;
    for (const size_t i : taken) inputs.push_back(args.inputs[i]);
    ShortList<void*, 4> outputs(args.outputs.begin(), args.outputs.end());
    const auto place = [&](const Copy& copy) -> void* {
      return static_cast<std::byte*>(args.workspace) + copy.offset;
    };
    const auto run = [&](const Copy& copy, void* from, void* to) {
      return copy.kernel->Launch({args.stream, {&from, 1}, {&to, 1}, nullptr});
    };
    for (const Copy& copy : before)
      GR_TRY(run(copy, std::exchange(inputs[copy.operand], place(copy)), place(copy)));
    for (const Copy& copy : after) outputs[copy.operand] = place(copy);
    GR_TRY(kernel->Launch({args.stream, inputs, outputs, args.workspace}));
    for (const Copy& copy : after) GR_TRY(run(copy, place(copy), args.outputs[copy.operand]));
    return {};
  }
  bool replayable() const override { return kernel->replayable(); }

  std::unique_ptr<Kernel> kernel;
  std::vector<size_t> taken;  // The inputs that it gets.
  std::vector<Copy> before;
  std::vector<Copy> after;
};

class Resizer {
 public:
  Resizer(const KernelRecipe& recipe, Device& device) : recipe_(recipe), device_(device) {}

  Result<ResizedKernel> Resize(const SizeValues& sizes) {
    GR_TRY(Evaluate(sizes));
    if (std::ranges::all_of(recipe_.node.outputs, [&](ValueId v) { return IsEmpty(v); }))
      return ResizedKernel{std::make_shared<NoKernel>()};
    auto adapted = std::make_unique<AdaptedKernel>();
    std::optional<Node> changed;
    for (const auto& [name, list] : recipe_.node.open_attributes)
      (changed ? *changed : changed.emplace(recipe_.node)).attributes[name] = sizes(list);
    const auto drops = [&](ValueId v) {
      return recipe_.node.op == kernel_op::kConcat && IsEmpty(v);
    };
    if (std::ranges::any_of(recipe_.node.inputs, drops))
      std::erase_if(changed.emplace(recipe_.node).inputs, drops);
    KernelRequest request{graph_, changed ? *changed : recipe_.node, {}, true, &recipe_.planned};
    for (size_t i = 0; i < recipe_.node.inputs.size(); ++i) {
      if (drops(recipe_.node.inputs[i])) continue;
      adapted->taken.push_back(i);
      request.layouts.push_back(std::move(layouts_[i]));
    }
    GR_ASSIGN(BuiltKernel built, device_.BuildKernel(request));
    GR_TRY(CheckAgainstPlan(built.plan));
    GR_TRY(AddCopies(request, built.plan, *adapted));
    ResizedKernel resized{nullptr, built.plan.workspace, built.plan.nanoseconds,
                          built.plan.uses_all_threads};
    const bool is_adapted = adapted->taken.size() < recipe_.node.inputs.size() ||
                            !adapted->before.empty() || !adapted->after.empty();
    adapted->kernel = std::move(built.kernel);
    if (is_adapted) {
      resized.kernel = std::move(adapted);
    } else {
      resized.kernel = std::move(adapted->kernel);
    }
    return resized;
  }

 private:
  bool IsEmpty(ValueId value) const { return ElementCount(graph_.type(value).dims) == 0; }

  Status Evaluate(const SizeValues& sizes) {
    graph_.values.reserve(recipe_.operands.size());
    layouts_.reserve(recipe_.operands.size());
    for (const auto& [dtype, symbolic, is_constant] : recipe_.operands) {
      const Layout& layout = layouts_.emplace_back(sizes(symbolic));
      const ValueId id = is_constant ? graph_.AddConstant("", Tensor(dtype, layout, nullptr))
                                     : graph_.AddComputed("", {dtype, layout.dims});
      GR_TRY(graph_.type(id).Check());
    }
    return {};
  }

  Status CheckAgainstPlan(const KernelPlan& plan) const {
    const auto same = [](const Packing& a, const Packing& b) {
      return a.input == b.input && a.size == b.size && a.format == b.format;
    };
    if (std::ranges::equal(plan.packings, recipe_.planned.packings, same) &&
        plan.accumulators == recipe_.planned.accumulators &&
        plan.contiguous.size() == recipe_.planned.contiguous.size())
      return {};
    return Failed("its kernel for these sizes, {}, does not suit the plan for {}",
                  plan.implementation, recipe_.planned.implementation);
  }

  Status AddCopies(const KernelRequest& request, KernelPlan& plan, AdaptedKernel& adapted) {
    const auto add = [&](std::vector<AdaptedKernel::Copy>& copies, size_t operand, ValueId value,
                         const Layout& from, const Layout& to) -> Status {
      const Node node = CopyNode("", value, value, to.MemoryOrder());
      Graph plain;
      plain.values.resize(graph_.values.size());
      plain.values[value].type = graph_.type(value);
      GR_ASSIGN(BuiltKernel copy, device_.BuildKernel({plain, node, {from}}));
      plan.workspace = plan.workspace.RoundedUpTo(device_.info().alignment);
      copies.push_back({operand, plan.workspace.count(), std::move(copy.kernel)});
      plan.workspace += graph_.type(value).bytes();
      return {};
    };
    for (size_t i = 0; i < request.layouts.size(); ++i) {
      if (!request.has(i) || IsEmpty(request.node.inputs[i]) ||
          plan.inputs[i].SameStrides(request.layouts[i]) ||
          std::ranges::count(plan.packings, i, &Packing::input) > 0)
        continue;
      GR_TRY(add(adapted.before, i, request.node.inputs[i], request.layouts[i], plan.inputs[i]));
    }
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      // The output may lie in the place of an input that this kernel does not offer to overwrite.
      const auto is_lost = [&](const Reuse& reuse) {
        return reuse.output == i && std::ranges::none_of(plan.reuses, [&](const Reuse& offered) {
                 return offered.output == i && offered.input == reuse.input;
               });
      };
      const ValueId value = request.node.outputs[i];
      const Layout& wanted = layouts_[value.index()];
      if (IsEmpty(value) || (plan.outputs[i].SameStrides(wanted) &&
                             std::ranges::none_of(recipe_.planned.reuses, is_lost)))
        continue;
      GR_TRY(add(adapted.after, i, value, plan.outputs[i], wanted));
    }
    return {};
  }

  const KernelRecipe& recipe_;
  Device& device_;
  Graph graph_;  // The operands alone.
  std::vector<Layout> layouts_;
};

}  // namespace

Result<ResizedKernels> ResizeKernels(const KernelRecipes& recipes, const SizeValues& sizes,
                                     const Devices& devices) {
  ResizedKernels kernels;
  kernels.reserve(recipes.size());
  for (const KernelRecipe& recipe : recipes) {
    Result<ResizedKernel> kernel = Resizer(recipe, devices[recipe.device]->device()).Resize(sizes);
    if (!kernel.ok()) return kernel.status().In(recipe.node.Describe());
    kernels.Add(*std::move(kernel));
  }
  return kernels;
}

}  // namespace greenroom
