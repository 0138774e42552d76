#include <algorithm>

#include "graph/passes/key.h"
#include "scheduler/build/kernel_builder.h"

namespace greenroom {
namespace {

std::string KeyOf(const KernelRecipe& recipe) {
  Key key;
  key.Add(recipe.device);
  key.Add(recipe.node.op);
  key.Add(recipe.node.inputs);
  key.Add(recipe.node.in_place);
  key.Add(recipe.node.attributes);
  for (const auto& [name, sizes] : recipe.node.open_attributes) key.Add(sizes);
  key.Add(recipe.node.expression.compute);
  key.Add(recipe.node.expression.code);
  for (const auto& [dtype, layout, is_constant] : recipe.operands) {
    key.Add(dtype);
    key.Add(layout.dims);
    key.Add(layout.strides);
    key.Add(is_constant);
  }
  key.Add(recipe.planned.reuses);
  return key.Take();
}

}  // namespace

RecipeId KernelBuilder::RecipeFor(const Node& node, const std::vector<ValueId>& inputs,
                                  const std::vector<Layout>& offered, KernelPlan plan,
                                  const Task& task) {
  KernelRecipe recipe{node, task.device};
  recipe.node.after.clear();
  const auto add = [&](ValueId value, const SymbolicLayout& layout) {
    recipe.operands.push_back({graph_.type(value).dtype,
                               {Simplified(layout.dims), Simplified(layout.strides)},
                               graph_.constant(value) != nullptr});
    return ValueId(recipe.operands.size() - 1);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_packed = std::ranges::count(plan.packings, i, &Packing::input) > 0;
    if (!inputs[i].valid()) {
      recipe.operands.emplace_back();
    } else if (graph_.constant(inputs[i]) != nullptr) {
      recipe.node.inputs[i] = add(inputs[i], Symbolic(is_packed ? offered[i] : plan.inputs[i]));
    } else {
      recipe.node.inputs[i] = add(inputs[i], LocationOf(inputs[i]).layout);
    }
  }
  for (ValueId& output : recipe.node.outputs) output = add(output, LocationOf(output).layout);
  recipe.planned = std::move(plan);
  recipe.planned.reuses.assign(task.reuses.begin(), task.reuses.end());
  const auto [entry, is_new] = recipe_ids_.try_emplace(KeyOf(recipe), recipes_.size());
  if (is_new) recipes_.Add(std::move(recipe));
  return entry->second;
}

}  // namespace greenroom
